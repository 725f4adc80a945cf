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
Base.axes(X::SparseRows, dimension::Int) = Base.OneTo(size(X, dimension))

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

"A matrix of zeros with `columns` columns, whose row `i` has room for the sorted `indices(i)`."
function sparse_pattern(indices::F, count::Int, columns::Int) where {F}
    offsets, stored = zeros(Int, count + 1), Int32[]
    for i in 1:count
        append!(stored, indices(i))
        offsets[i + 1] = length(stored)
    end
    return SparseRows(columns, offsets, stored, zeros(length(stored)))
end

"The columns in which row `i` has entries, counted from zero."
row_indices(G::SparseRows, i::Int) = view(G.indices, entries(G, i))

"A matrix of zeros that shares the pattern of `G`."
zeroed(G::SparseRows) = SparseRows(G.features, G.offsets, G.indices, zero(G.values))

"The position in `G.values` of the entry in row `i` and column `j`, which the pattern must have."
function position_of(G::SparseRows, i::Int, j::Int)
    return G.offsets[i] + searchsortedfirst(row_indices(G, i), j - 1)
end

"A matrix of zeros with room for each of the `keys`, which number the entries by rows from zero."
function pattern_of_keys(keys::Vector{Int}, count::Int, columns::Int)
    issorted(keys) || sort!(keys)
    offsets, indices = zeros(Int, count + 1), Int32[]
    for (k, key) in enumerate(keys)
        k > 1 && key == keys[k - 1] && continue
        row, column = divrem(key, columns)
        offsets[row + 2] += 1
        push!(indices, column)
    end
    return SparseRows(columns, cumsum!(offsets, offsets), indices, zeros(length(indices)))
end
