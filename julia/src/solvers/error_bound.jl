# How far a constrained solution can be from the true minimiser.

"""
The largest `e` with `μ e² ≤ e residual + gap`, which bounds the distance to the minimiser.
`residual` is `‖∇f + G'λ‖`, and `gap` is `Σ (√(λ s) - √τ)²` over the inequalities.
"""
function distance_bound(solver::ConstrainedSolver, residual::Float64, gap::Float64)
    μ = convexity(solver.energy)
    return (residual + hypot(residual, 2 * sqrt(μ * gap))) / (2μ)
end

"""
An estimate of what rounding adds to the distance from `out`, the rounded result, to the minimiser.

An error in the value of a tight constraint moves the minimiser along with it. An error in that of
any other acts through its barrier's curvature, and an error in the gradient through the energy's.
"""
function rounding_distance(solver::ConstrainedSolver{T}, out::Vector{T}) where {T}
    (; τ, point, linear) = solver
    μ = convexity(solver.energy)
    y = point.y
    size = magnitude(y)
    shift = displacement(solver.projector, tight_constraints!(solver, size), linear.errors)
    barrier_gap = 0.0
    for (i, error) in enumerate(linear.errors)
        D = curvature(linear, i, τ)
        if D <= STIFF
            barrier_gap += D * (error + eps() * size + shift)^2 / 4
        end
    end
    gradient_error = eps(T) * magnitude(point.gradient) + 2 * eps() * sum(abs, solver.multipliers)
    moved = sqrt(sum(j -> (out[j] - y[j])^2, eachindex(y)))
    return moved + eps(T) * size + 2 * shift + sqrt(barrier_gap / μ) + gradient_error / μ
end

"List the constraints that hold the solution, of length `size`, and add to their `errors`."
function tight_constraints!(solver::ConstrainedSolver, size::Float64)
    (; τ, region, centre, linear) = solver
    y = solver.point.y
    tight = copy!(solver.indices, centre.independent)
    for (i, value) in enumerate(multiply_rows!(solver.values, region, y))
        slack = min(value - region.lower[i], region.upper[i] - value)
        if centre.fixed[i]
            linear.errors[i] += is_equality(region, i) ? -slack : centre.largest_slack[i]
        elseif curvature(linear, i, τ) > STIFF ||
                slack <= 4 * rounding_error(region, i, size, value)
            push!(tight, i)
        else
            continue
        end
        linear.errors[i] += eps() * (row_size(region.G, i, y) + abs(value))
    end
    return tight
end

"""
About how far a point moves when the bound of each `tight` constraint moves by its entry of
`errors`, with the worst signs. Constraints that are nearly parallel magnify an error.
"""
function displacement(projector::ActiveSet, tight::Vector{Int}, errors::Vector{Float64})
    (; region, basis, column) = restart!(projector)
    moves = empty!(projector.changes)
    for i in tight
        normal!(column, region, i)
        add_if_independent!(basis, projector) || continue
        left = last(basis.R[basis.count])
        push!(moves, (errors[i] + abs(inner(basis.along, moves))) / left)
    end
    return magnitude(moves)
end
