# The derivative of a constrained solution. For a cotangent `dy`, the `KKT` equations at the
# solution give
#
#     H x + G'ν = dy,    ν = W G x.
#
# A parameter `θ` of the energy then has the gradient `-∂(x'∇f)/∂θ`, the bounds have `ν`, and the
# matrix has `-(λ x' + ν y')`, where `λ` are the solution's multipliers.

"Solve for `kkt.x` and `kkt.ν` with any `system` that is factorised for the curvature at the solution."
function solve_adjoint!(kkt::KKT, system::KKTSystem, dy::Vector)
    fill!(kkt.force, 0)
    fill!(kkt.drift, 0)
    view(fill!(kkt.gradient, 0), eachindex(dy)) .= .-dy
    return solve_kkt!(kkt, system)
end

"""
The share of constraint `i`'s `ν` that is the gradient of its upper bound, by the curvature of each
side. Under a barrier, the solution stays in the middle of an equality.
"""
function upper_share(solver::ConstrainedSolver, i::Int)
    (; upper_slack, lower_slack) = solver.linear
    upper_slack[i] == lower_slack[i] || return 1 / (1 + (upper_slack[i] / lower_slack[i])^2)
    return solver.τ > 0 ? 0.5 : upper_share(solver.multipliers[i])
end

"Without a barrier only the side that has the `multiplier` moves the solution, even for an equality."
upper_share(multiplier::Float64) = (1 + sign(multiplier)) / 2

function adjoint!(solver::ConstrainedSolver{T}, workspace::Workspace{T}, training::Bool) where {T}
    (; τ, energy, system, kkt, multipliers) = solver
    (; y, dy, saved) = workspace
    isnan(y[1]) && return true
    # From here on the multipliers are in the units in which the constraints were stated.
    copyto!(multipliers, 1, saved, 1, length(multipliers))
    clear_curvature!(kkt)
    each_state((block, state) -> restore!(kkt, block, state, τ), solver, saved)
    training || evaluate!(solver.point.gradient, energy, y)
    renew_hessian!(energy)
    kkt.accuracy = training ? TRAINING_ACCURACY.constrained : full_accuracy(T)
    solved = factorise!(system, kkt) & solve_adjoint!(kkt, system, dy)
    if training && τ == 0 && release_inequalities!(solver)
        solved = factorise!(system, kkt) & solve_adjoint!(kkt, system, dy)
    end
    pullback!(energy, y, kkt.x)
    return solved
end

"""
Treat as inactive each active inequality that the loss pulls the solution away from, and return
whether there was one. Its true gradient is zero, so without this training would never move a
solution off it.
"""
function release_inequalities!(solver::ConstrainedSolver)
    (; upper_slack, lower_slack) = solver.linear
    kkt = solver.kkt
    released = false
    for i in solver.system.stiff
        upper_slack[i] == lower_slack[i] && continue
        if upper_slack[i] == 0 ? kkt.ν[i] > 0 : kkt.ν[i] < 0
            kkt.curvature[i] = 0
            released = true
        end
    end
    return released
end

"After `adjoint!`, write those gradients of a sample's own bounds and coefficients that are not empty."
function store_constraint_gradients!(gradients, solver::ConstrainedSolver, y::Vector, sample::Int)
    (isempty(gradients) || isnan(y[1])) && return nothing
    (; set, lengths) = solver.region
    (; x, ν) = solver.kkt
    store_bound_gradients!(gradients, solver, sample)
    for place in axes(gradients.coefficients, 1)
        k = set.varying[place]
        i = searchsortedlast(set.A.offsets, k)
        j = set.A.indices[k + 1] + 1
        output = y[j] + set.origin[j]
        gradients.coefficients[place, sample] = -solver.multipliers[i] * x[j] -
            ν[i] / lengths[i] * output
    end
    return nothing
end

function store_bound_gradients!(gradients, solver::ConstrainedSolver, sample::Int)
    lengths, ν = solver.region.lengths, solver.kkt.ν
    for i in eachindex(ν)
        share = upper_share(solver, i)
        if !isempty(gradients.upper)
            gradients.upper[i, sample] = share * ν[i] / lengths[i]
        end
        if !isempty(gradients.lower)
            gradients.lower[i, sample] = (1 - share) * ν[i] / lengths[i]
        end
    end
    return nothing
end

store_constraint_gradients!(gradients, ::Solver, ::Vector, ::Int) = nothing
