# Sequential quadratic programming under constraints of degree two (Nocedal and Wright, 2006,
# chapter 18). The model has the Hessian of the Lagrangian, and the line search an exact penalty.

"The error of a point that no step has measured. `Inf` would stop the driver."
const UNKNOWN_ERROR = 1.0e300

"""
What is added in turn to a Hessian that is not definite, as multiples of the constraints' curvature.
The `across` term acts only across the active constraints, and leaves the step as it is.
"""
const CONVEXIFICATIONS = (
    (across = 0.0, shift = 0.0),
    (across = 4.0, shift = 0.0),
    (across = 1.0e3, shift = 0.0),
    (across = 1.0e6, shift = 0.0),
    (across = 1.0e3, shift = 1 / 64),
    (across = 1.0e3, shift = 1 / 8),
    (across = 1.0e3, shift = 1.0),
)

"A step that the line search cuts below this share, at an infeasible point, calls for restoration."
const SHORTEST_CURVED_STEP = 1.0e-2
"A point that may be a saddle is left this many times, by up to this far in each variable."
const ESCAPES = (most = 3, radius = 0.1)

"Take steps from `solver.point`. If no point is found, `solver.verdict` says why."
function descend!(solver::ProductSolver, tol::Float64, max_iter::Int)
    start = start_afresh!(solver, 0, 0)
    return drive(progress -> step!(solver, progress, tol), start, Stopping(tol, max_iter))
end

"Forget the multipliers, and return the progress at `solver.point`, of which nothing is known."
function start_afresh!(solver::ProductSolver, iterations::Int, idle::Int)
    (; point, region) = solver
    foreach(array -> fill!(array, 0), (solver.multipliers, solver.penalties))
    fill!(solver.lengths, 1)
    clear_solution!(solver.linear.linear)
    solver.is_shifted = false
    evaluate!(region, point.y)
    point.f = evaluate!(point.gradient, solver.energy, point.y)
    return Progress(point.f, UNKNOWN_ERROR, UNKNOWN_ERROR, iterations, idle)
end

function step!(solver::ProductSolver{T}, progress::Progress, tol::Float64) where {T}
    (; region, linear) = solver
    linearise!(linear.region, region)
    load_model!(solver)
    accuracy = max(tol / 4, min(progress.error_bound, 0.1)^2 / 10)
    model_error = solve_model!(solver, accuracy)
    isfinite(model_error) || return restore!(solver, progress)

    before = merit(solver, solver.point.f, region.values)
    α, error = search_line!(solver, before, progress.least, model_error)
    if α < SHORTEST_CURVED_STEP && is_clearly_outside(region)
        return restore!(solver, progress)
    end
    if solver.is_shifted && error <= max(tol, sqrt(eps(T))) && solver.escapes < ESCAPES.most
        scatter!(solver.point.y, ESCAPES.radius, solver.escapes += 1)
        return start_afresh!(solver, progress.iterations + 1, 0)
    end
    f = solver.point.f
    return after_step(progress, f, error, has_fallen(T, before, merit(solver, f, region.values)))
end

"Go on from a feasible point, where the tangents leave room. A NaN in the result stops the driver."
function restore!(solver::ProductSolver, progress::Progress)
    (; region, linear, restoration) = solver
    proof = store_proof!(restoration.weights, linear.projector) ./= linear.region.lengths
    is_linear(i::Int) = proof[i] == 0 || !region.curved[i]
    is_proved = linear.centre.status == INFEASIBLE && all(is_linear, eachindex(proof))
    solver.verdict = is_proved ? INFEASIBLE : restore!(solver.point.y, restoration)
    solver.verdict == CONVERGED || return Progress(NaN, NaN)
    return start_afresh!(solver, progress.iterations + 1, progress.idle + 1)
end

"Put the Hessian of the Lagrangian in the model, and return the size of the constraints' part."
function load_hessian!(solver::ProductSolver)
    P, H = solver.model.P, solver.energy.hessian
    @inbounds for j in axes(P, 2), i in j:size(P, 2)
        P[i, j] = P[j, i] = H[i, j]
    end
    return add_curvature!(P, solver.region, solver.multipliers)
end

"Make the model at `solver.point`, with the first of the `CONVEXIFICATIONS` that suffices."
function load_model!(solver::ProductSolver)
    (; model, region, linear, augmentations, point) = solver
    renew_hessian!(solver.energy)
    for (; across, shift) in CONVEXIFICATIONS
        size = load_hessian!(solver)
        for i in eachindex(augmentations)
            # Under a barrier this term does slow the steps, so it stays below the barrier's own.
            weight = min(across * size, 0.9 * curvature(linear.linear, i, linear.τ))
            augmentations[i] = weight / linear.region.lengths[i]^2
        end
        add_gram!(model.P, region, augmentations)
        foreach(j -> model.P[j, j] += shift * size, axes(model.P, 2))
        solver.is_shifted = shift > 0
        (size == 0 || factor_cholesky!(copyto!(solver.restoration.K, model.P))) && break
    end
    product!(model.q, model.P, point.y)
    view(model.q, eachindex(point.y)) .= point.gradient .- view(model.q, eachindex(point.y))
    return nothing
end

"Set the `step` to the model's minimiser on the tangents. Returns that one's error bound, or `Inf`."
function solve_model!(solver::ProductSolver, accuracy::Float64)
    (; region, linear, multipliers, penalties, step, point) = solver
    (; upper_slack, lower_slack) = clear_solution!(linear.linear)
    find_centre!(linear) == CONVERGED || return Inf
    copyto!(linear.point.y, point.y)
    outcome = descend!(linear, Stopping(accuracy, MOST_MODEL_STEPS))
    combine!(step, linear.point.y, -1.0, point.y)
    lengths = copyto!(solver.lengths, linear.region.lengths)
    for i in eachindex(multipliers)
        change = multiply_row(region, i, step)
        solver.predicted[i] = region.values[i] + change
        multipliers[i] = linear.multipliers[i] / lengths[i]
        room = min(upper_slack[i], lower_slack[i]) * lengths[i]
        needed = 2 * max(abs(multipliers[i]), room > 0 ? linear.τ / room : 0.0)
        # Powell's rule lets a penalty fall again, but slowly.
        penalties[i] = max(needed, (penalties[i] + needed) / 2)
        if room == 0
            multipliers[i] += solver.augmentations[i] * change
        end
    end
    return outcome.error_bound
end

const MOST_MODEL_STEPS = 50

"""
The energy `f`, plus a convex function of each slack at these `values` of the constraints. That is
the barrier, which goes on straight once it is as steep as the constraint's penalty. A side without
a barrier has only the penalty.
"""
function merit(solver::ProductSolver, f::Float64, values::Vector{Float64})
    (; region, linear) = solver
    τ = linear.τ
    for (i, penalty) in enumerate(solver.penalties), side in (Side(i, 1), Side(i, -1))
        room = slack(region, side, values[i])
        room < Inf || continue
        if τ > 0 && 0 < recorded_slack(linear.linear, side) < Inf
            knee = τ / penalty
            f += penalty * max(knee - room, 0) - τ * log(max(room, knee))
        else
            f += penalty * max(-room, 0)
        end
    end
    return f
end

"""
Move along the step from a point whose merit is `before`. Returns the share taken, and the error
there. The constraints' curvature can make a good step raise the merit, which is Maratos's effect.
So a whole step also passes if it halves the `least` error so far, and otherwise the search follows
an arc that bends with the constraints.
"""
function search_line!(solver::ProductSolver{T}, before, least, model_error) where {T}
    (; region, point, trial, step, correction, penalties) = solver
    promised = before - merit(solver, point.f + inner(point.gradient, step), solver.predicted)
    noise = sum(i -> penalties[i] * rounding_error(region, i), eachindex(penalties))
    function is_accepted(α::Float64)
        combine!(trial.y, point.y, α, step)
        evaluate!(region, combine!(trial.y, trial.y, α^2, correction))
        trial.f = evaluate!(trial.gradient, solver.energy, trial.y)
        value = merit(solver, trial.f, region.values)
        return is_acceptable(Returns(1.0), T(value), T(before + noise), T(α * max(promised, 0))) ||
            (α == 1 && optimality_error(solver, trial) <= min(least, 1) / 2)
    end
    fill!(correction, 0)
    α = 1.0
    if !is_accepted(α)
        find_correction!(solver)
        α = backtrack(is_accepted, 1.0)
    end
    if α > 0
        solver.point, solver.trial = trial, point
    else
        evaluate!(region, point.y)
        evaluate!(point.gradient, solver.energy, point.y)
    end
    return α, optimality_error(solver, solver.point) + model_error + (1 - α) * magnitude(step)
end

"The model's cheapest move that undoes what the tangents missed at the point last evaluated."
function find_correction!(solver::ProductSolver)
    (; region, linear, correction) = solver
    kkt = clear_curvature!(linear.kkt)
    foreach(array -> fill!(array, 0), (kkt.gradient, kkt.force))
    for i in eachindex(kkt.drift)
        kkt.curvature[i] = curvature(linear.linear, i, linear.τ)
        kkt.drift[i] = (region.values[i] - solver.predicted[i]) / solver.lengths[i]
    end
    renew_hessian!(linear.energy)
    solved = factorise!(linear.system, kkt) && solve_kkt!(kkt, linear.system)
    if solved && all(isfinite, kkt.x)
        copyto!(correction, 1, kkt.x, 1, length(correction))
    end
    return nothing
end

"""
About how far `point`, which was last evaluated, is from a minimiser. It is exactly optimal for a
program whose gradient differs by `∇f + J'λ`, and whose bounds differ by what the tangents missed.
"""
function optimality_error(solver::ProductSolver, point::Point)
    (; region, linear) = solver
    μ = convexity(solver.energy)
    residual = copyto!(fill!(linear.residual, 0), point.gradient)
    add_rows!(residual, region, solver.multipliers)
    squares = 0.0
    for (i, length) in enumerate(solver.lengths)
        D = curvature(linear.linear, i, linear.τ)
        missed = region.values[i] - solver.predicted[i]
        if D > 0
            squares += ((D > STIFF ? 2.0 : sqrt(D / μ)) * missed / length)^2
        else
            squares += (min(abs(excess(region, i)), abs(missed)) / length)^2
        end
    end
    return magnitude(residual) / μ + sqrt(squares)
end
