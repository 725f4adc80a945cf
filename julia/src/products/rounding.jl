# Rounding a solution into a `CurvedRegion`, and the check of the constraints as they were stated.

"An inequality is aimed this many rounding errors inside its bound, and must end two inside."
const CURVED_MARGIN = 4.0

"""
Write to `out` a point near the solver's that meets the constraints, and return whether that
succeeded. The point is projected on the tangents again and again, which squares its miss each time.
`solver.trial.y` is left equal to `out`.

A region too thin for the margins gets none. Its tangents may vanish in the limit, as those of a
disc of radius zero do, and each projection then only halves the distance.
"""
function round_inside!(out::Vector, solver::ProductSolver)
    (; region, linear) = solver
    for (margin, rounds) in ((CURVED_MARGIN, 8), (0.0, 80))
        y = copyto!(solver.trial.y, solver.point.y)
        evaluate!(region, y)
        for _ in 1:rounds
            linearise!(linear.region, region, margin)
            round_on_tangents!(out, y, linear) || break
            evaluate!(region, copyto!(y, out))
            meets_curved(region, linear.region, y, eltype(out), margin) && return true
        end
    end
    return false
end

"`round_inside!` for the tangents, whose bounds are relaxed if they conflict by rounding."
function round_on_tangents!(out::Vector, y::Vector{Float64}, linear::ConstrainedSolver)
    (; region, projector, centre, metric) = linear
    all(i -> uncross!(region, i), 1:length(region)) || return false
    round_inside!(out, y, projector, centre.fixed, metric) && return true
    copyto!(restart!(projector).y, y)
    project!(projector) == INFEASIBLE && relax_bounds!(projector) == CONVERGED || return false
    return round_inside!(out, y, projector, centre.fixed, metric)
end

"Whether the curved constraints hold at `y`, which was last evaluated and has the precision `T`."
function meets_curved(region::CurvedRegion, linear::Region, y, ::Type{T}, margin) where {T}
    for i in 1:length(region)
        region.curved[i] || continue
        lower, upper, value = region.lower[i], region.upper[i], region.values[i]
        error = rounding_error(region, i)
        narrowing = eps(T) * sum(abs(a * y[j]) for (j, a) in derivatives(region, i))
        allowed = 2 * error + narrowing + relaxation(region, linear, i)
        if margin > 0 && upper - lower > 8 * margin * allowed
            allowed = -2 * error
        end
        max(value - upper, lower - value) <= allowed || return false
    end
    return true
end

"How far the bounds of the tangent `i` gave way, because they conflicted with others by rounding."
function relaxation(region::CurvedRegion, linear::Region, i::Int)
    linear.relaxed || return 0.0
    stated(bound::Float64) = (bound + linear.origin_values[i]) * linear.lengths[i]
    moved(bound::Float64, given::Float64) = isfinite(given) ? abs(stated(bound) - given) : 0.0
    (; lower, upper) = region.tangent
    return max(moved(linear.lower[i], lower[i]), moved(linear.upper[i], upper[i]))
end
