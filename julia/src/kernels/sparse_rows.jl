# Sparse matrices, and products with their rows.

"""
A matrix in SciPy's compressed sparse row (CSR) form, with offsets and indices counted from zero.
`size` is that of its transpose, since dense data have one sample in each column.
"""
struct SparseRows{T}
    features::Int
    offsets::Vector{Int64}
    indices::Vector{Int32}
    values::Vector{T}
end

Base.size(X::SparseRows, dimension::Int) = (X.features, length(X.offsets) - 1)[dimension]

Base.@propagate_inbounds entries(G::SparseRows, i::Int) = (G.offsets[i] + 1):G.offsets[i + 1]

"The transpose of `X` in CSR form, with the entries where `stored` is true."
function sparse_rows(X::AbstractMatrix, stored::AbstractMatrix{Bool})
    total, k = count(stored), 0
    G = SparseRows(size(X, 1), zeros(Int, size(X, 2) + 1), zeros(Int32, total), zeros(total))
    for i in axes(X, 2)
        checkpoint(length(X))
        for j in axes(X, 1)
            stored[j, i] || continue
            k += 1
            G.indices[k], G.values[k] = j - 1, X[j, i]
        end
        G.offsets[i + 1] = k
    end
    return G
end

"`Gᵢ y`"
@inline function multiply_row(G::SparseRows{Float64}, i::Int, y::Vector{Float64})
    stop = @inbounds G.offsets[i + 1]
    # A bound on one variable is a row with a single entry.
    @inbounds stop == G.offsets[i] + 1 && return G.values[stop] * y[G.indices[stop] + 1]
    total = 0.0
    @inbounds @simd for k in entries(G, i)
        total += G.values[k] * y[G.indices[k] + 1]
    end
    return total
end

"`|Gᵢ| |y|`"
function row_size(G::SparseRows{Float64}, i::Int, y::Vector{Float64})
    total = 0.0
    @inbounds @simd for k in entries(G, i)
        total += abs(G.values[k] * y[G.indices[k] + 1])
    end
    return total
end

"`x += α Gᵢ'`"
function add_row!(x::AbstractVector{Float64}, G::SparseRows{Float64}, i::Int, α::Float64)
    @inbounds for k in entries(G, i)
        x[G.indices[k] + 1] += α * G.values[k]
    end
    return x
end

"The given rows of a CSR matrix, or the columns of a dense one: in data, the given samples."
select_rows(X::Matrix, rows::Vector{Int}) = X[:, rows]
function select_rows(X::SparseRows, rows::Vector{Int})
    kept = Int[k for row in rows for k in entries(X, row)]
    offsets = cumsum([0; [length(entries(X, row)) for row in rows]])
    return SparseRows(X.features, offsets, X.indices[kept], X.values[kept])
end
