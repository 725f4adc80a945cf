"A row with one or two entries, from `position` on. With one, both `columns` are the same."
struct ShortRow
    row::Int
    position::Int
    columns::NTuple{2, Int}
end

"""
A sparse matrix `G`, arranged for quick products. Its `ShortRow`s, which are most of a reduced
program's, take no inner loop. Its rows that are mostly full are the columns of `transposed` too.
If they are many, `dense` has them as rows, so that products run down the longer side.
Call `refresh_row!` after changing a row of `G`.
"""
Base.@kwdef struct HybridRows
    G::SparseRows{Float64}
    singles::Vector{ShortRow}
    pairs::Vector{ShortRow}
    sparse_rows::Vector{Int} # the others that are not dense
    dense_rows::Vector{Int}
    places::Vector{Int} # of each row among the dense ones, or 0
    is_tall::Bool = 2 * length(dense_rows) > size(G, 1)
    dense::Matrix{Float64} = zeros(padded(Float64, length(dense_rows)), is_tall ? size(G, 1) : 0)
    transposed::Matrix{Float64} = zeros(padded(Float64, size(G, 1)), length(dense_rows))
    gathered::Vector{Float64} = zeros(size(dense, 1))
    point::Vector{Float64} = zeros(
        isempty(dense_rows) ? 0 : size(transposed, 1),
    )                                   # padded with zeros
    sums::Vector{Float64} = zero(point) # whose padding may hold anything
end

function HybridRows(G::SparseRows{Float64})
    n, m = size(G, 1), size(G, 2)
    is_dense(i::Int) = length(entries(G, i)) > max(n ÷ 4, 2)
    dense_rows = filter(is_dense, 1:m)
    places = Int[is_dense(i) ? searchsortedfirst(dense_rows, i) : 0 for i in 1:m]
    function short_rows(count::Int)
        column(k::Int) = G.indices[k] + 1
        rows = filter(i -> length(entries(G, i)) == count, 1:m)
        return ShortRow[
            ShortRow(i, G.offsets[i] + 1, (column(G.offsets[i] + 1), column(G.offsets[i + 1])))
            for i in rows
        ]
    end
    sparse_rows = filter(i -> !is_dense(i) && !(length(entries(G, i)) in (1, 2)), 1:m)
    return HybridRows(;
        G,
        singles = short_rows(1),
        pairs = short_rows(2),
        sparse_rows,
        dense_rows,
        places,
    )
end

"Copy row `i` of `G`, or only its entries at `positions`, to the dense arrays."
@inline function refresh_row!(rows::HybridRows, i::Int, positions = entries(rows.G, i))
    (; G, dense, transposed) = rows
    place = @inbounds rows.places[i]
    place == 0 && return nothing
    (; indices, values) = G
    @raw indices values dense transposed begin
        foreach(k -> transposed[indices[k] + 1, place] = values[k], positions)
        rows.is_tall && foreach(k -> dense[place, indices[k] + 1] = values[k], positions)
    end
    return nothing
end

"Copy the values of some `rows` to the start of the same rows of `to`."
function copy_rows!(to::HybridRows, from::HybridRows, rows::AbstractUnitRange{Int})
    for i in rows
        own = entries(from.G, i)
        copyto!(to.G.values, to.G.offsets[i] + 1, from.G.values, first(own), length(own))
        refresh_row!(to, i)
    end
    return nothing
end

refresh!(rows::HybridRows) = foreach(i -> refresh_row!(rows, i), rows.dense_rows)

"`Gᵢ y`"
@inline function multiply_row(rows::HybridRows, i::Int, y::Vector{Float64})
    place = @inbounds rows.places[i]
    place == 0 && return multiply_row(rows.G, i, y)
    return @inbounds inner(view(rows.transposed, 1:size(rows.G, 1), place), y)
end

"`x += α Gᵢ'`"
@inline function add_row!(x::Vector{Float64}, rows::HybridRows, i::Int, α::Float64)
    place = @inbounds rows.places[i]
    place == 0 && return add_row!(x, rows.G, i, α)
    @inbounds @simd ivdep for j in 1:size(rows.G, 1)
        x[j] = muladd(α, rows.transposed[j, place], x[j])
    end
    return x
end

"`out = G y`"
function multiply_rows!(out::Vector{Float64}, rows::HybridRows, y::Vector{Float64})
    (; G, gathered) = rows
    checkpoint(length(G.values))
    if rows.is_tall
        product!(gathered, rows.dense, y)
    elseif !isempty(gathered)
        add_transposed!(fill!(gathered, 0), rows.transposed, copy_start!(rows.point, y, size(G, 1)))
    end
    @inbounds for (place, i) in enumerate(rows.dense_rows)
        out[i] = gathered[place]
    end
    @inbounds for i in rows.sparse_rows
        out[i] = multiply_row(G, i, y)
    end
    values = G.values
    @raw out values y begin
        for (; row, position, columns) in rows.singles
            out[row] = values[position] * y[columns[1]]
        end
        for (; row, position, columns) in rows.pairs
            first_term = values[position] * y[columns[1]]
            out[row] = muladd(values[position + 1], y[columns[2]], first_term)
        end
    end
    return out
end

"The entries of `w` that belong to the dense rows, padded with zeros."
function gather!(rows::HybridRows, w::Vector{Float64})
    @inbounds for (place, i) in enumerate(rows.dense_rows)
        rows.gathered[place] = w[i]
    end
    @inbounds for place in (length(rows.dense_rows) + 1):length(rows.gathered)
        rows.gathered[place] = 0
    end
    return rows.gathered
end

"`x += G'w`"
function add_rows!(x::Vector{Float64}, rows::HybridRows, w::Vector{Float64})
    checkpoint(length(rows.G.values))
    foreach(i -> add_row!(x, rows.G, i, @inbounds(w[i])), rows.sparse_rows)
    values = rows.G.values
    @raw x values w begin
        for (; row, position, columns) in rows.singles
            x[columns[1]] += values[position] * w[row]
        end
        for (; row, position, columns) in rows.pairs
            x[columns[1]] += values[position] * w[row]
            x[columns[2]] += values[position + 1] * w[row]
        end
    end
    isempty(rows.dense_rows) && return x
    rows.is_tall && return add_transposed!(x, rows.dense, gather!(rows, w))
    sums = copy_start!(rows.sums, x, size(rows.G, 1))
    return copy_start!(x, affine!(sums, sums, rows.transposed, gather!(rows, w)), size(rows.G, 1))
end

"`H += G' diag(D) G`, on and below the diagonal."
function add_gram!(H::Matrix{Float64}, rows::HybridRows, D::Vector{Float64})
    (; G, transposed) = rows
    @inbounds for i in rows.sparse_rows, k in entries(G, i)
        checkpoint(length(entries(G, i)))
        column = G.indices[k] + 1
        factor = D[i] * G.values[k]
        for other in entries(G, i)
            H[G.indices[other] + 1, column] += factor * G.values[other]
        end
    end
    values = G.values
    @raw H values D begin
        for (; row, position, columns) in rows.singles
            H[columns[1], columns[1]] += D[row] * values[position]^2
        end
        for (; row, position, columns) in rows.pairs
            j, k = minmax(columns[1], columns[2])
            a, b = values[position], values[position + 1]
            H[columns[1], columns[1]] += D[row] * a * a
            H[columns[2], columns[2]] += D[row] * b * b
            H[k, j] += D[row] * a * b
        end
    end
    any(i -> D[i] != 0, rows.dense_rows) || return H
    weights = gather!(rows, D)
    for first in 1:PANEL:size(H, 2)
        checkpoint(length(transposed))
        add_outers!(H, transposed, k -> @inbounds(weights[k]), axes(transposed, 2), first)
    end
    return H
end
