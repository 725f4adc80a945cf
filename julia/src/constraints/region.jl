"""
    lower ≤ G y ≤ upper

The feasible region of one sample: its `set`, with the sample's own bounds and coefficients, and
with each row of `G` scaled to length one or left at zero. The errors are the set's, in these units.
"""
Base.@kwdef mutable struct Region
    const set::FeasibleSet
    const G::SparseRows{Float64}
    const rows::HybridRows = HybridRows(G)
    const lower::Vector{Float64} = zero(set.lower)
    const upper::Vector{Float64} = zero(lower)
    const lower_error::Vector{Float64} = zero(lower)
    const upper_error::Vector{Float64} = zero(lower)
    const lengths::Vector{Float64} = zero(lower) # of the rows of A
    const origin_values::Vector{Float64} = zero(lower) # G origin, which is taken off the bounds
    const origin_terms::Vector{Float64} = zero(lower) # |G| |origin|, for the rounding error of that
    const varying::Vector{Int} # the constraints in which a sample has coefficients of its own
    const simple::Vector{Int} # the simple bounds, which are constraints on a single variable
    matrix_error::Float64 = relative_error(Float64) # of the entries of G, relative to each
    changed::Bool = true # whether bounds were loaded since its centre was found
    relaxed::Bool = false # whether bounds that conflict by rounding have been moved
end

function Region(set::FeasibleSet, n::Int)
    A = set.A
    m = size(A, 2)
    fits = length(set.origin) in (0, size(A, 1)) &&
        size(A, 1) <= n &&
        all(==(m) ∘ length, (set.lower, set.upper, set.lower_error, set.upper_error)) &&
        all(j -> 0 <= j < size(A, 1), A.indices)
    fits || throw(DimensionMismatch("the constraints do not fit $n variables"))
    region = Region(;
        set,
        G = SparseRows(n, A.offsets, A.indices, copy(A.values)),
        varying = unique!(Int[searchsortedlast(A.offsets, k) for k in set.varying]),
        simple = filter(i -> length(entries(A, i)) == 1, 1:m),
    )
    foreach(i -> normalise!(region, i), 1:m)
    return load_sample!(region, ConstraintData(), 0)
end

"The number of constraints."
Base.length(region::Region) = length(region.lower)

variables(region::Region) = size(region.G, 1)

is_equality(region::Region, i::Int) = @inbounds region.lower[i] == region.upper[i]

"Whether constraint `i` is a simple bound."
is_simple(region::Region, i::Int) = @inbounds region.G.offsets[i + 1] == region.G.offsets[i] + 1

"The variable of the simple bound `i`, and its coefficient, which is 1, -1 or 0."
function bounded_variable(region::Region, i::Int)
    k = @inbounds region.G.offsets[i] + 1
    return @inbounds region.G.indices[k] + 1, region.G.values[k]
end

"One inequality: the upper side of constraint `index` if `sign` is 1, and its lower side if that is -1."
struct Side
    index::Int
    sign::Float64
end

const NO_SIDE = Side(0, 0)

"The vector of `bounds`, which has the fields `lower` and `upper`, that holds the bound of `side`."
bounds_of(bounds, side::Side) = side.sign > 0 ? bounds.upper : bounds.lower
bound(bounds, side::Side) = bounds_of(bounds, side)[side.index]

"How far the constraint's `value` is inside the bound of `side`."
slack(bounds, side::Side, value::Float64) = side.sign * (bound(bounds, side) - value)

"How far rounding can move `Gᵢ y - bound`, when the terms of `Gᵢ y` have the total size `terms`."
function rounding_error(region::Region, i::Int, terms::Float64, bound::Float64)
    return (2 + sqrt(length(entries(region.G, i)))) * eps() * (terms + abs(bound))
end

"Scale row `i` of `G` to length one, and renew what is derived from it."
function normalise!(region::Region, i::Int)
    (; G, set) = region
    checkpoint(length(G.values))
    values = view(G.values, entries(G, i))
    size = safe_length(inner(values, values), values)
    region.lengths[i] = size == 0 ? 1.0 : size
    values ./= region.lengths[i]
    if !isempty(set.origin)
        region.origin_values[i] = multiply_row(G, i, set.origin)
        region.origin_terms[i] = row_size(G, i, set.origin)
    end
    return refresh_row!(region.rows, i)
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

"Take the coefficients and the bounds of one `sample`."
function load_sample!(region::Region, data::ConstraintData, sample::Int)
    (; set, G, lengths) = region
    if !isempty(data.coefficients)
        for i in region.varying, k in entries(G, i)
            G.values[k] = set.A.values[k]
        end
        for (place, k) in enumerate(set.varying)
            G.values[k + 1] = data.coefficients[place, sample]
        end
        foreach(i -> normalise!(region, i), region.varying)
    end
    load_values!(region.lower_error, set.lower_error, data.lower_error, sample) ./= lengths
    load_values!(region.upper_error, set.upper_error, data.upper_error, sample) ./= lengths
    lower = load_values!(region.lower, set.lower, data.lower, sample)
    upper = load_values!(region.upper, set.upper, data.upper, sample)
    return set_bounds!(region, lower, upper)
end

"Copy the `sample`'s `own` values, or the `shared` ones if samples have none."
function load_values!(to::Vector{Float64}, shared::Vector{Float64}, own::Matrix, sample::Int)
    isempty(own) && return copyto!(to, shared)
    return copy_columns!(to, 1, own, min(sample, size(own, 2)), length(to))
end

"Take `lower` and `upper`, which are bounds on the rows of `A` as it was stated."
function set_bounds!(region::Region, lower::Vector{Float64}, upper::Vector{Float64})
    region.lower .= lower ./ region.lengths .- region.origin_values
    region.upper .= upper ./ region.lengths .- region.origin_values
    region.changed = true
    region.relaxed = false
    return region
end

# The products with `G` are those of its `HybridRows`.
@inline multiply_row(region::Region, i::Int, y::Vector{Float64}) = multiply_row(region.rows, i, y)
@inline add_row!(x::Vector{Float64}, region::Region, i::Int, α::Float64) = add_row!(
    x,
    region.rows,
    i,
    α,
)
multiply_rows!(out::Vector, region::Region, y::Vector) = multiply_rows!(out, region.rows, y)
add_rows!(x::Vector, region::Region, w::Vector) = add_rows!(x, region.rows, w)

"`a = sign Gᵢ'`, for a padded `a`."
function normal!(a::Vector{Float64}, region::Region, i::Int, sign::Float64 = 1.0)
    return add_row!(fill!(a, 0), region, i, sign)
end
