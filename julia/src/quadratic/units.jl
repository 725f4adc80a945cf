# Tolerances compare a number with the length of its vector, which needs variables of similar weight.
# So the solver works on `y / units`. Units are powers of two, and round nothing.

"Units grow in steps of this, so that a program in sensible ones keeps them."
const UNIT_STEP = 32.0
const MOST_UNIT = UNIT_STEP^8

"""
Choose `units` so that each variable has a large entry in `P`, or in a row of the transposed `A` that
is no bound, beside the largest there. `weights` is scratch.
"""
function balance!(
    units::Vector{Float64},
    P::Matrix{Float64},
    A::Matrix{Float64},
    weights::Vector{Float64},
)
    fill!(units, 1)
    for _ in 1:4
        map!(j -> sqrt(max(P[j, j], 0)) * units[j], weights, eachindex(units))
        weights ./= max(maximum(weights), floatmin())
        for i in axes(A, 2)
            minimum(weights) > inv(UNIT_STEP) && return units
            largest, count = 0.0, 0
            @inbounds @fastmath for j in eachindex(units)
                largest, count = max(largest, abs(A[j, i]) * units[j]), count + (A[j, i] != 0)
            end
            count > 1 && (weights .= max.(weights, abs.(view(A, :, i)) .* units ./ largest))
        end
        all(weight -> weight == 0 || weight > inv(UNIT_STEP), weights) && break
        units .= min.(units .* whole_steps.(ifelse.(weights .== 0, 1.0, inv.(weights))), MOST_UNIT)
    end
    return units
end

"The largest power of `UNIT_STEP` that is at most `x`, which is at least 1."
whole_steps(x::Float64) = UNIT_STEP^(exponent(min(x, MOST_UNIT)) ÷ exponent(UNIT_STEP))

"""
Take the `balanced` units, but none so large that its variable's cost would swamp the others. Returns
whether `units` changed.
"""
function limit_units!(units::Vector{Float64}, balanced::Vector{Float64}, q::Vector{Float64})
    all(j -> units[j] == balanced[j] == 1, eachindex(units)) && return false
    most, changed = UNIT_STEP^2 * maximum(abs, q), false
    for (j, unit) in enumerate(balanced)
        kept = unit * abs(q[j]) <= most ? unit : whole_steps(most / abs(q[j]))
        changed |= units[j] != kept
        units[j] = kept
    end
    return changed
end
