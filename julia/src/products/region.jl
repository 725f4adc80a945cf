# Constraints of degree two, and their linearisation.

"""
A stored entry of the constraints' matrix, which multiplies the variable `first`, and `second` too
unless that is 0. Its derivatives in those two are at the `places` of the Jacobian's entries.
"""
struct Monomial
    row::Int
    first::Int
    second::Int
    places::NTuple{2, Int}
end

"""
    lower ≤ c(y) ≤ upper,    c(y) = A [u; products of pairs of u],    u = y + origin

One sample's region, in the units in which it was stated. `evaluate!` moves it to a point, where
`c` has its `values`, whose terms have the total `sizes`. The Jacobian there has the pattern of
`tangent_set.A` and the entries `jacobian`. `lower` and `upper` are the `stated` bounds, unless
`widen!` has moved those of the constraints that are `curved`.
"""
Base.@kwdef mutable struct CurvedRegion
    const set::FeasibleSet
    const monomials::Vector{Monomial}
    const tangent_set::FeasibleSet
    const curved::Vector{Bool}
    const coefficients::Vector{Float64} = copy(set.A.values)
    const stated::@NamedTuple{lower::Vector{Float64}, upper::Vector{Float64}} = (
        lower = copy(set.lower),
        upper = copy(set.upper),
    )
    const lower::Vector{Float64} = copy(set.lower)
    const upper::Vector{Float64} = copy(set.upper)
    const lower_error::Vector{Float64} = copy(set.lower_error)
    const upper_error::Vector{Float64} = copy(set.upper_error)
    const u::Vector{Float64} = zero(tangent_set.origin)
    const values::Vector{Float64} = zero(lower)
    const sizes::Vector{Float64} = zero(lower)
    const quadratic_parts::Vector{Float64} = zero(lower) # of the values
    const jacobian::Matrix{Float64} = zeros(length(tangent_set.varying), 1)
    const tangent::ConstraintData = tangent_data(length(lower), jacobian)
    const row_sums::Vector{Float64} = zero(u)
end

function tangent_data(m::Int, jacobian::Matrix{Float64})
    return ConstraintData(zeros(m, 1), zeros(m, 1), jacobian, zeros(m, 1), zeros(m, 1))
end

"The last columns of the `set` belong to the `products`, whose variables count from zero."
function CurvedRegion(set::FeasibleSet, products::Matrix{Int}, n::Int)
    A = set.A
    m, outputs = size(A, 2), size(A, 1) - size(products, 2)
    fits = size(products, 1) == 2 &&
        length(set.origin) == outputs <= n &&
        all(j -> 0 <= j < outputs, products) &&
        all(j -> 0 <= j < size(A, 1), A.indices)
    fits || throw(DimensionMismatch("the constraints and their products do not fit $n variables"))
    function factors(k::Int)
        column = A.indices[k] + 1
        column <= outputs && return column, 0
        return products[1, column - outputs] + 1, products[2, column - outputs] + 1
    end
    pattern = zeros(Bool, n, m)
    for i in 1:m, k in entries(A, i), j in factors(k)
        j > 0 && (pattern[j, i] = true)
    end
    J = sparse_rows(pattern, pattern)
    place(i::Int, j::Int) = J.offsets[i] + searchsortedlast(view(J.indices, entries(J, i)), j - 1)
    monomials = Monomial[]
    curved = zeros(Bool, m)
    for i in 1:m, k in entries(A, i)
        first, second = factors(k)
        push!(monomials, Monomial(i, first, second, (place(i, first), place(i, second))))
        curved[i] |= second > 0
    end
    free = fill(-Inf, m), fill(Inf, m), zeros(m), zeros(m)
    origin = copyto!(zeros(n), set.origin)
    tangent_set = FeasibleSet(J, free..., collect(0:(length(J.values) - 1)), origin)
    return CurvedRegion(; set, monomials, tangent_set, curved)
end

Base.length(region::CurvedRegion) = length(region.lower)

function load_sample!(region::CurvedRegion, data::ConstraintData, sample::Int)
    set = region.set
    for place in axes(data.coefficients, 1)
        region.coefficients[set.varying[place] + 1] = data.coefficients[place, sample]
    end
    load_values!(region.lower_error, set.lower_error, data.lower_error, sample)
    load_values!(region.upper_error, set.upper_error, data.upper_error, sample)
    load_values!(region.stated.lower, set.lower, data.lower, sample)
    load_values!(region.stated.upper, set.upper, data.upper, sample)
    return region
end

"The sum of the sizes of the coefficients of the products in constraint `i`."
function bend(region::CurvedRegion, i::Int)
    of_entry(k::Int) = region.monomials[k].second == 0 ? 0.0 : abs(region.coefficients[k])
    return sum(of_entry, entries(region.set.A, i); init = 0.0)
end

"""
Move out each curved inequality by as much as its products change over a distance `radius`. An
infinite one takes away all the curved constraints, equalities too.
"""
function widen!(region::CurvedRegion, radius::Float64)
    for i in eachindex(region.curved)
        lower, upper = region.stated.lower[i], region.stated.upper[i]
        moves = region.curved[i] && (lower < upper || radius == Inf)
        gap = !moves ? 0.0 : radius == Inf ? Inf : radius^2 * bend(region, i)
        region.lower[i], region.upper[i] = lower - gap, upper + gap
    end
    return region
end

"By how much constraint `i` is above its upper bound, or if negative below its lower one."
function excess(region::CurvedRegion, i::Int)
    value = region.values[i]
    return max(value - region.upper[i], 0) + min(value - region.lower[i], 0)
end

"How far rounding can move the value of constraint `i`."
function rounding_error(region::CurvedRegion, i::Int)
    return (4 + sqrt(length(entries(region.set.A, i)))) * eps() * region.sizes[i]
end

"Whether some curved constraint is missed by more than its tangent can be trusted to mend."
function is_clearly_outside(region::CurvedRegion)
    is_missed(i::Int) = abs(excess(region, i)) > NEARLY_FEASIBLE * region.sizes[i]
    return any(i -> region.curved[i] && is_missed(i), 1:length(region))
end

"Compute the constraints' values and their Jacobian at `y`."
function evaluate!(region::CurvedRegion, y::Vector{Float64})
    (; u, values, sizes, quadratic_parts, jacobian) = region
    origin = region.tangent_set.origin
    u .= y .+ origin
    foreach(array -> fill!(array, 0), (values, sizes, quadratic_parts))
    fill!(jacobian, 0)
    # A variable inherits the rounding of the two parts that it is the sum of.
    parts(j::Int) = abs(y[j]) + abs(origin[j]) + LEAST_SHARE^2
    for ((; row, first, second, places), a) in zip(region.monomials, region.coefficients)
        if second == 0
            values[row] += a * u[first]
            sizes[row] += abs(a) * parts(first)
            jacobian[places[1]] += a
        else
            quadratic_parts[row] += a * u[first] * u[second]
            carried = abs(u[first]) * parts(second) + abs(u[second]) * parts(first)
            sizes[row] += abs(a) * (carried + eps() * (1 + parts(first)) * (1 + parts(second)))
            jacobian[places[1]] += a * u[second]
            jacobian[places[2]] += a * u[first]
        end
    end
    values .+= quadratic_parts
    return region
end

"""
Make `linear` the region of the constraints' tangents at the last point. A curved inequality is
tightened by `margin` times its rounding error, as far as its width allows.
"""
function linearise!(linear::Region, region::CurvedRegion, margin::Float64 = 0.0)
    tangent = region.tangent
    for i in 1:length(region)
        lower, upper = region.lower[i], region.upper[i]
        error = region.curved[i] ? rounding_error(region, i) : 0.0
        kept = clamp((upper - lower) / 4, 0, margin * error)
        # The Jacobian times `u` counts each product twice.
        tangent.lower[i] = lower + kept + region.quadratic_parts[i]
        tangent.upper[i] = upper - kept + region.quadratic_parts[i]
        tangent.lower_error[i] = region.lower_error[i] + error
        tangent.upper_error[i] = region.upper_error[i] + error
    end
    return load_sample!(linear, tangent, 1)
end

"Each variable of constraint `i`, with the constraint's derivative in it."
function derivatives(region::CurvedRegion, i::Int)
    J = region.tangent_set.A
    return ((J.indices[k] + 1, region.jacobian[k]) for k in entries(J, i))
end

"`Jᵢ x`, for the Jacobian `J`."
function multiply_row(region::CurvedRegion, i::Int, x::Vector{Float64})
    return sum(a * x[j] for (j, a) in derivatives(region, i); init = 0.0)
end

"`‖Jᵢ‖`"
function row_length(region::CurvedRegion, i::Int)
    return sqrt(sum(a^2 for (_, a) in derivatives(region, i); init = 0.0))
end

"`x += J'w`"
function add_rows!(x::Vector{Float64}, region::CurvedRegion, w::Vector{Float64})
    for i in eachindex(w), (j, a) in derivatives(region, i)
        x[j] += w[i] * a
    end
    return x
end

"`K += J' diag(w) J`"
function add_gram!(K::Matrix{Float64}, region::CurvedRegion, w::Vector{Float64})
    for i in eachindex(w)
        w[i] == 0 && continue
        checkpoint(length(K))
        for (j, a) in derivatives(region, i), (k, b) in derivatives(region, i)
            @inbounds K[k, j] += w[i] * a * b
        end
    end
    return K
end

"Add `Q = Σ wᵢ ∇²cᵢ` to `K`, and return a bound on the norm of `Q`."
function add_curvature!(K::Matrix{Float64}, region::CurvedRegion, w::Vector{Float64})
    row_sums = fill!(region.row_sums, 0)
    for ((; row, first, second), a) in zip(region.monomials, region.coefficients)
        second == 0 && continue
        entry = w[row] * a
        K[first, second] += entry
        K[second, first] += entry
        row_sums[first] += abs(entry)
        row_sums[second] += abs(entry)
    end
    return maximum(row_sums)
end

"Whether each side of each constraint is convex. `K` and `w` are scratch."
function is_convex(region::CurvedRegion, K::Matrix{Float64}, w::Vector{Float64})
    for i in eachindex(w), side in (Side(i, 1), Side(i, -1))
        region.curved[i] && isfinite(bound(region, side)) || continue
        is_sum_of_squares(region, side) && continue
        fill!(w, 0)[i] = side.sign
        add_curvature!(fill!(K, 0), region, w)
        for j in axes(K, 2)
            K[j, j] += region.row_sums[j] == 0 ? 1.0 : noise_share(size(K, 2)) * abs(K[j, j])
        end
        factor_cholesky!(K) || return false
    end
    return true
end

"Whether all the products of `side` are squares, which make it convex."
function is_sum_of_squares(region::CurvedRegion, side::Side)
    return all(entries(region.set.A, side.index)) do k
        (; first, second) = region.monomials[k]
        second == 0 || (first == second && side.sign * region.coefficients[k] >= 0)
    end
end
