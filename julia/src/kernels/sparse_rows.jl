# Sparse matrices, and products with their rows.

"Data in SciPy's compressed-row form, with positions counted from zero."
struct SparseRows{T}
    features::Int
    offsets::Vector{Int64}
    indices::Vector{Int32}
    values::Vector{T}
end

Base.size(X::SparseRows, dimension::Int) = (X.features, length(X.offsets) - 1)[dimension]

Base.@propagate_inbounds entries(G::SparseRows, i::Int) = (G.offsets[i] + 1):G.offsets[i + 1]

"The entries of `X` that are `stored`. Each column becomes a row."
function sparse_rows(X::AbstractMatrix, stored::AbstractMatrix{Bool})
    total, k = count(stored), 0
    G = SparseRows(size(X, 1), zeros(Int, size(X, 2) + 1), zeros(Int32, total), zeros(total))
    for i in axes(X, 2)
        checkpoint(length(X))
        for j in axes(X, 1)
            stored[j, i] && (k += 1; G.indices[k] = j - 1; G.values[k] = X[j, i])
        end
        G.offsets[i + 1] = k
    end
    return G
end

"`Gᵢ y`"
@inline function multiply_row(G::SparseRows{Float64}, i::Int, y::Vector{Float64})
    total, only = 0.0, @inbounds G.offsets[i + 1]
    @inbounds only == G.offsets[i] + 1 && return G.values[only] * y[G.indices[only] + 1]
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

select_rows(X::Matrix, rows::Vector{Int}) = X[:, rows]
function select_rows(X::SparseRows, rows::Vector{Int})
    kept = Int[k for row in rows for k in entries(X, row)]
    offsets = cumsum([0; [length(entries(X, row)) for row in rows]])
    return SparseRows(X.features, offsets, X.indices[kept], X.values[kept])
end
