"""
    lower ≤ G y ≤ upper

The `FeasibleSet` of one row of data, where each row of `G` is zero or has length one. `blur` is the
size of what centring took off a limit. The rows that are mostly full are in `dense` too, for speed.

`lower_error` and `upper_error` are the set's, in these units, and `matrix_error` is the relative error
of the entries of `G`. `moved` says that limits have given way within those errors.
"""
mutable struct Region
    const set::FeasibleSet
    const G::SparseRows{Float64}
    const lower::Vector{Float64}
    const upper::Vector{Float64}
    const lower_error::Vector{Float64}
    const upper_error::Vector{Float64}
    const lengths::Vector{Float64} # of the rows of A
    const shifts::Vector{Float64}
    const blur::Vector{Float64}
    const varied::Vector{Int} # the rows that have varying entries
    const sparse_rows::Vector{Int}
    const bounds::Vector{Int} # those of them that limit a single variable
    const dense_rows::Vector{Int}
    const places::Vector{Int} # of each row among the dense ones, or 0
    const dense::Matrix{Float64}
    const turned::Matrix{Float64} # the transpose of `dense`
    const gathered::Vector{Float64}
    matrix_error::Float64
    changed::Bool
    moved::Bool
end

function Region(set::FeasibleSet, n::Int)
    (; A, varying) = set
    m = size(A, 2)
    length(set.origin) in (0, size(A, 1)) &&
        size(A, 1) <= n &&
        all(==(m) ∘ length, (set.lower, set.upper, set.lower_error, set.upper_error)) &&
        all(j -> 0 <= j < size(A, 1), A.indices) ||
        throw(DimensionMismatch("the constraints do not fit $n variables"))
    is_dense(i) = length(entries(A, i)) > max(n ÷ 4, 1)
    dense_rows = filter(is_dense, 1:m)
    height = padded(Float64, length(dense_rows))
    region = Region(
        set,
        SparseRows(n, A.offsets, A.indices, copy(A.values)),
        (zeros(m) for _ in 1:7)...,
        unique!(Int[searchsortedlast(A.offsets, k) for k in varying]),
        filter(!is_dense, 1:m),
        filter(i -> length(entries(A, i)) == 1, 1:m),
        dense_rows,
        Int[is_dense(i) * searchsortedfirst(dense_rows, i) for i in 1:m],
        zeros(height, n),
        zeros(padded(Float64, n), length(dense_rows)),
        zeros(height),
        relative_error(Float64),
        true,
        false,
    )
    foreach(i -> normalise!(region, i), 1:m)
    return load_limits!(region, RowLimits(), 0)
end

Base.length(region::Region) = length(region.lower)

"Whether row `i` limits a single variable."
is_bound(region::Region, i::Int) = @inbounds region.G.offsets[i + 1] == region.G.offsets[i] + 1

"The variable that a bound limits, and its coefficient."
function bounded(region::Region, i::Int)
    k = @inbounds region.G.offsets[i] + 1
    return @inbounds region.G.indices[k] + 1, region.G.values[k]
end

is_equality(region::Region, i::Int) = @inbounds region.lower[i] == region.upper[i]

function normalise!(region::Region, i::Int)
    (; G, set, dense, turned), place = region, region.places[i]
    checkpoint(length(dense))
    values = view(G.values, entries(G, i))
    size = safe_length(inner(values, values), values)
    values ./= region.lengths[i] = size == 0 ? 1.0 : size
    if !isempty(set.origin)
        region.shifts[i], region.blur[i] = multiply_row(G, i, set.origin),
            row_size(G, i, set.origin)
    end
    place == 0 && return nothing
    @inbounds for k in entries(G, i)
        j = G.indices[k] + 1
        dense[place, j] = turned[j, place] = G.values[k]
    end
    return nothing
end

"Take all entries of the set's pattern from the columns of `A`, which is transposed, times `unit(j)`."
function load_matrix!(region::Region, A::Matrix{Float64}, unit::F = Returns(1.0)) where {F}
    G = region.G
    for i in axes(A, 2)
        @inbounds for k in entries(G, i)
            j = G.indices[k] + 1
            G.values[k] = A[j, i] * unit(j)
        end
        normalise!(region, i)
    end
    return region
end

function load_limits!(region::Region, limits::RowLimits, row::Int)
    (; set, G, lengths) = region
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
    function load!(to::Vector{Float64}, shared::Vector{Float64}, own::Matrix{Float64})
        isempty(own) ?
            copyto!(to, shared) :
            copyto!(to, 1, own, (min(row, size(own, 2)) - 1) * size(own, 1) + 1, length(to))
        return to
    end
    load!(region.lower_error, set.lower_error, limits.lower_error) ./= lengths
    load!(region.upper_error, set.upper_error, limits.upper_error) ./= lengths
    lower = load!(region.lower, set.lower, limits.lower)
    return set_limits!(region, lower, load!(region.upper, set.upper, limits.upper))
end

"Take the limits `lower` and `upper` on the rows of `A`."
function set_limits!(region::Region, lower::Vector{Float64}, upper::Vector{Float64})
    region.lower .= lower ./ region.lengths .- region.shifts
    region.upper .= upper ./ region.lengths .- region.shifts
    region.changed, region.moved = true, false
    return region
end

"`Gᵢ y`"
@inline function multiply_row(region::Region, i::Int, y::Vector{Float64})
    place = @inbounds region.places[i]
    place == 0 && return multiply_row(region.G, i, y)
    return @inbounds inner(view(region.turned, 1:size(region.G, 1), place), y)
end

"`x += α Gᵢ'`"
@inline function add_row!(x::Vector{Float64}, region::Region, i::Int, α::Float64)
    place = @inbounds region.places[i]
    place == 0 && return add_row!(x, region.G, i, α)
    @inbounds @simd ivdep for j in 1:size(region.G, 1)
        x[j] = muladd(α, region.turned[j, place], x[j])
    end
    return x
end

"`out = G y`"
function multiply_rows!(out::Vector{Float64}, region::Region, y::Vector{Float64})
    (; G, gathered) = region
    checkpoint(length(G.values))
    isempty(gathered) || product!(gathered, region.dense, y)
    @inbounds for (place, i) in enumerate(region.dense_rows)
        out[i] = gathered[place]
    end
    @inbounds for i in region.sparse_rows
        out[i] = multiply_row(G, i, y)
    end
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
    region,
    i,
    sign,
)
