"""
    lower ≤ G y ≤ upper

The `FeasibleSet` of one row of data, where each row of `G` is zero or has length one. `blur` is the
size of what centring took off a limit. The rows that are mostly full are in `dense` too, for speed.
"""
mutable struct Region
    const set::FeasibleSet
    const G::SparseRows{Float64}
    const lower::Vector{Float64}
    const upper::Vector{Float64}
    const lengths::Vector{Float64} # of the rows of A
    const shifts::Vector{Float64}
    const blur::Vector{Float64}
    const varied::Vector{Int} # the rows that have varying entries
    const sparse_rows::Vector{Int}
    const dense_rows::Vector{Int}
    const dense::Matrix{Float64}
    const turned::Matrix{Float64} # the transpose of `dense`
    const gathered::Vector{Float64}
    changed::Bool
end

function Region(set::FeasibleSet, n::Int)
    (; A, varying) = set
    m = size(A, 2)
    length(set.origin) == size(A, 1) <= n &&
        length(set.lower) == length(set.upper) == m &&
        all(j -> 0 <= j < size(A, 1), A.indices) ||
        throw(DimensionMismatch("the constraints do not fit $n variables"))
    is_dense(i) = length(entries(A, i)) > max(n ÷ 4, 1)
    dense_rows = filter(is_dense, 1:m)
    height = padded(Float64, length(dense_rows))
    region = Region(
        set,
        SparseRows(n, A.offsets, A.indices, copy(A.values)),
        (zeros(m) for _ in 1:5)...,
        unique!(Int[searchsortedlast(A.offsets, k) for k in varying]),
        filter(!is_dense, 1:m),
        dense_rows,
        zeros(height, n),
        zeros(padded(Float64, n), length(dense_rows)),
        zeros(height),
        true,
    )
    foreach(i -> normalise!(region, i), 1:m)
    return load_limits!(region, RowLimits(), 0)
end

Base.length(region::Region) = length(region.lower)

"Whether row `i` limits a single variable."
is_bound(region::Region, i::Int) = length(entries(region.G, i)) == 1

is_equality(region::Region, i::Int) = region.lower[i] == region.upper[i]

function normalise!(region::Region, i::Int)
    (; G, dense_rows, set) = region
    values = view(G.values, entries(G, i))
    size = norm(values)
    values ./= region.lengths[i] = size == 0 ? 1.0 : size
    region.shifts[i], region.blur[i] = multiply_row(G, i, set.origin), row_size(G, i, set.origin)
    for place in searchsorted(dense_rows, i), k in entries(G, i)
        j = G.indices[k] + 1
        region.dense[place, j] = region.turned[j, place] = G.values[k]
    end
    return nothing
end

function load_limits!(region::Region, limits::RowLimits, row::Int)
    (; set, G, lengths, shifts) = region
    if !isempty(limits.coefficients)
        for i in region.varied, k in entries(G, i)
            G.values[k] = set.A.values[k]
        end
        foreach(
            k -> G.values[set.varying[k] + 1] = limits.coefficients[k, row],
            eachindex(set.varying),
        )
        foreach(i -> normalise!(region, i), region.varied)
    end
    for (to, shared, own) in (
            (region.lower, set.lower, limits.lower),
            (region.upper, set.upper, limits.upper),
        )
        for i in eachindex(to)
            to[i] = (isempty(own) ? shared[i] : own[i, row]) / lengths[i] - shifts[i]
        end
    end
    region.changed = true
    return region
end

"`out = G y`"
function multiply_rows!(out::Vector{Float64}, region::Region, y::Vector{Float64})
    (; G, gathered) = region
    checkpoint(length(G.values))
    isempty(gathered) || product!(gathered, region.dense, y)
    @inbounds for (place, i) in enumerate(region.dense_rows)
        out[i] = gathered[place]
    end
    foreach(i -> out[i] = multiply_row(G, i, y), region.sparse_rows)
    return out
end

function gather!(region::Region, w::Vector{Float64})
    @inbounds for (place, i) in enumerate(region.dense_rows)
        region.gathered[place] = w[i]
    end
    fill!(view(region.gathered, (length(region.dense_rows) + 1):length(region.gathered)), 0)
    return region.gathered
end

"`x += G'w`"
function add_rows!(x::Vector{Float64}, region::Region, w::Vector{Float64})
    checkpoint(length(region.G.values))
    foreach(i -> add_row!(x, region.G, i, w[i]), region.sparse_rows)
    return isempty(region.dense_rows) ? x : add_transposed!(x, region.dense, gather!(region, w))
end

"`H += G' diag(D) G`, on and below the diagonal."
function add_gram!(H::Matrix{Float64}, region::Region, D::Vector{Float64})
    G = region.G
    for i in region.sparse_rows, k in entries(G, i)
        checkpoint(length(entries(G, i)))
        add_row!(view(H, :, G.indices[k] + 1), G, i, D[i] * G.values[k])
    end
    any(i -> D[i] != 0, region.dense_rows) || return H
    weights = gather!(region, D)
    for first in 1:PANEL:size(H, 2)
        checkpoint(length(region.turned))
        add_outers!(H, region.turned, k -> @inbounds(weights[k]), size(region.turned, 2), first)
    end
    return H
end

"How far rounding can move `Gᵢ y - limit`, when the terms of `Gᵢ y` have the total `size`."
function rounding(region::Region, i::Int, size::Float64, limit::Float64)
    return (2 + sqrt(length(entries(region.G, i)))) * eps() * (size + abs(limit))
end

"`a = sign Gᵢ'`, for a padded `a`."
normal!(a::Vector{Float64}, region::Region, i::Int, sign::Float64 = 1.0) = add_row!(
    fill!(a, 0),
    region.G,
    i,
    sign,
)
