# Sparse matrices, and products with their rows.

"Data in SciPy's compressed-row form, with positions counted from zero."
struct SparseRows{T}
    features::Int
    offsets::Vector{Int64}
    indices::Vector{Int32}
    values::Vector{T}
end

Base.size(X::SparseRows, dimension::Int) = (X.features, length(X.offsets) - 1)[dimension]

entries(G::SparseRows, i::Int) = (G.offsets[i] + 1):G.offsets[i + 1]

"`out = G y`"
function multiply_rows!(out::Vector{Float64}, G::SparseRows{Float64}, y::Vector{Float64})
    foreach(i -> out[i] = multiply_row(G, i, y), eachindex(out))
    return out
end

multiply_row(G::SparseRows, i::Int, y::Vector) = sum(
    k -> G.values[k] * y[G.indices[k] + 1],
    entries(G, i);
    init = 0.0,
)

"`|Gᵢ| |y|`"
row_size(G::SparseRows, i::Int, y::Vector) = sum(
    k -> abs(G.values[k] * y[G.indices[k] + 1]),
    entries(G, i);
    init = 0.0,
)

"`x += α Gᵢ'`"
function add_row!(x::AbstractVector{Float64}, G::SparseRows{Float64}, i::Int, α::Float64)
    foreach(k -> x[G.indices[k] + 1] += α * G.values[k], entries(G, i))
    return x
end

select_rows(X::Matrix, rows::Vector{Int}) = X[:, rows]
function select_rows(X::SparseRows, rows::Vector{Int})
    kept = Int[k for row in rows for k in entries(X, row)]
    offsets = cumsum([0; [length(entries(X, row)) for row in rows]])
    return SparseRows(X.features, offsets, X.indices[kept], X.values[kept])
end
