# The solver's tolerances compare a number with the length of its vector, which needs variables of
# similar size. So it works on `y / units`. Units are powers of two, and round nothing.

"Variables whose sizes are within this many powers of two of each other keep the caller's units."
const KEPT_SPREAD = 12

"""
A quick test that the caller's units will do. The variables that are `curved` are of similar size by
their curvature. Each of the others must match them in the row of `A` where it weighs most.
`weights` is scratch.
"""
function is_balanced(curved::F, A::Matrix{Float64}, weights::Vector{Float64}) where {F}
    all(curved, eachindex(weights)) && return true
    map!(j -> curved(j) ? -1.0 : 0.0, weights, eachindex(weights))
    for i in axes(A, 2)
        largest = 0.0
        @inbounds @fastmath for j in eachindex(weights)
            largest = max(largest, ifelse(weights[j] < 0, abs(A[j, i]), 0.0))
        end
        largest > 0 || continue
        @inbounds @simd for j in eachindex(weights)
            weight = abs(A[j, i]) / largest
            weights[j] = ifelse((weights[j] >= 0) & (weight > weights[j]), weight, weights[j])
        end
    end
    return all(weight -> weight < 0 || abs(log2(weight)) <= KEPT_SPREAD / 2, weights)
end

"Choose `units` from `P` and `A` alone, so that samples which share those share their factors too."
function choose_units!(units::Vector, fit::Equilibration, program::StatedProgram, pattern)
    (; P, A) = program
    curvature(j::Int) = abs(P[j, j])
    most = maximum(curvature, eachindex(units))
    is_balanced(j -> curvature(j) > most / 4.0^KEPT_SPREAD, A, units) && return fill!(units, 1)
    load_entries!(fit, curvature, Float64[], A, pattern, Returns(0.0))
    store_sizes!(units, equilibrate!(fit, most > 0 ? log2(most) : 0.0))
    return maximum(units) <= 2.0^KEPT_SPREAD * minimum(units) ? fill!(units, 1) : units
end

"The nearer bound of a constraint that is informative: not zero, all error, or a stand-in for infinity."
function informative_bound(lower::Float64, upper::Float64, errors::RelativeErrors)
    function size(bound::Float64, outward::Float64, relative::Float64)
        is_informative = abs(bound) > bound_error(bound, relative) && outward * bound < VAST_BOUND
        return is_informative ? abs(bound) : Inf
    end
    nearer = min(size(lower, -1.0, errors.lower), size(upper, 1.0, errors.upper))
    return nearer < Inf ? nearer : 0.0
end

"Estimate each variable's own size from all the arrays of its `program`."
function estimate_sizes!(
    sizes::Vector{Float64},
    fit::Equilibration,
    program::Union{StatedProgram, SparseProgram},
    errors::RelativeErrors,
    pattern::SparseRows{Float64},
    smoothing::Float64,
)
    (; P, q, A, lower, upper) = program
    # A negative curvature is rounding or a fault, and only the other arrays can tell which.
    curvature(j::Int) = max(matrix_entry(P, j, j), 0)
    load_entries!(fit, curvature, q, A, pattern, i -> informative_bound(lower[i], upper[i], errors))
    return store_sizes!(sizes, equilibrate!(fit, smoothing > 0 ? log2(smoothing) : 0.0))
end
