# The primal-dual form of Newton's method on `f(y) - τ Σ log s`, over the slacks `s` of the sides that
# are not held. A slack is moved along with `y` and not computed from it, so a tiny one keeps its
# relative accuracy.

"For each side: the multiplier, the changes of the slack and of that, `λ / s` as factored, and `λ s` as aimed at."
duals(solver::ConstrainedSolver) = NamedTuple{(:λ, :Δs, :Δλ, :ratio, :aim)}(solver.duals)

function visit!(point::Point, solver::ConstrainedSolver)
    point.f, point.logs, product = evaluate!(point.gradient, solver.saddle, point.y), 0, 1.0
    for s in point.s
        1.0e-100 < (product *= s) < 1.0e100 ||
            ((point.logs, product) = (point.logs + log(product), 1.0))
    end
    point.logs += log(product)
    return point
end

"The energy plus the barrier of weight `t`."
merit(point::Point, t::Float64) = point.f - t * point.logs

"The slack at the centre. Where rounding has left none, the limit moves by that much."
function room(solver::ConstrainedSolver, side::Side)
    (; region, centre) = solver
    edge = limit(region, side)
    return max(side.sign * (edge - centre.values[side.row]), eps() * (abs(edge) + 1.0e-8))
end

"A limit this far from the centre has no force that Float64 could show, and would overflow."
const OUT_OF_SIGHT = 1.0e100

"List the sides, and draw `solver.point` towards the centre until it is inside them."
function begin_inside!(solver::ConstrainedSolver)
    (; region, centre, sides, point) = solver
    empty!(sides)
    for i in eachindex(centre.held), side in (Side(i, 1), Side(i, -1))
        centre.held[i] || !(room(solver, side) < OUT_OF_SIGHT) || push!(sides, side)
    end
    foreach(vector -> resize!(vector, length(sides)), (point.s, solver.trial.s, solver.duals...))
    offset = fill!(solver.residual, 0)
    iszero(point.y) || foreach(j -> offset[j] = point.y[j] - centre.y[j], eachindex(point.y))
    remainder!(offset, centre.plane)
    moves, kept = multiply_rows!(solver.pull, region, offset), 1.0
    for side in sides
        needed, spare = side.sign * moves[side.row], room(solver, side)
        needed < spare || (kept = min(kept, 0.9 * spare / needed))
    end
    for share in (kept, 0.0)
        share > 0 ? combine!(point.y, centre.y, share, offset) : copyto!(point.y, centre.y)
        map!(
            side -> room(solver, side) - (share > 0) * share * side.sign * moves[side.row],
            point.s,
            sides,
        )
        isfinite(merit(visit!(point, solver), 1.0)) && break
    end
    return nothing
end

"Sum the sides' multipliers by row, choose the best for the held rows, and return the residual's length."
function barrier_residual!(solver::ConstrainedSolver, point::Point)
    (; sides, multipliers, centre), (; λ) = solver, duals(solver)
    foreach(side -> multipliers[side.row] = 0, sides)
    foreach(k -> multipliers[sides[k].row] += sides[k].sign * λ[k], eachindex(sides))
    size = remainder!(residual!(solver, point), centre.plane)
    for (i, change) in zip(centre.independent, solve_upper!(centre.plane.along, centre.plane))
        multipliers[i] -= change
    end
    return size
end

function barrier_bound!(solver::ConstrainedSolver, point::Point, t::Float64)
    (; λ), root, gap = duals(solver), sqrt(t), 0.0
    @inbounds @simd for k in eachindex(λ)
        gap += (@fastmath(sqrt(λ[k] * point.s[k])) - root)^2
    end
    return distance_bound(solver, barrier_residual!(solver, point), gap)
end

"Note how far each row's value is from what its slacks say. Steps mend what is more than rounding."
function measure_drift!(solver::ConstrainedSolver)
    (; region, centre, point, drift, doubtful) = solver
    values, size = multiply_rows!(solver.pull, region, point.y), magnitude(point.y)
    fill!(drift, 0)
    function note!(i::Int, expected::Float64, edge::Float64)
        doubtful[i] = abs(values[i] - expected)
        drift[i] = doubtful[i] > 32 * eps() * (size + abs(edge)) ? values[i] - expected : 0.0
    end
    foreach(i -> note!(i, centre.values[i], 0.0), centre.independent)
    for (k, side) in enumerate(solver.sides)
        # Of a row's two sides, the nearer one says where it is.
        k > 1 && solver.sides[k - 1].row == side.row && point.s[k - 1] < point.s[k] && continue
        edge = limit(region, side)
        note!(side.row, edge - side.sign * point.s[k], edge)
    end
    return nothing
end

function factorise_barrier!(solver::ConstrainedSolver, renew::Bool)
    (; λ, ratio), curvature = duals(solver), fill!(solver.saddle.curvature, 0)
    ratio .= λ ./ solver.point.s
    foreach(k -> curvature[solver.sides[k].row] += ratio[k], eachindex(ratio))
    foreach(i -> curvature[i] = Inf, solver.centre.independent)
    return factorise!(solver.saddle, renew)
end

"Newton's step from `solver.residual` towards `λ s = aim`."
function find_step!(solver::ConstrainedSolver, accuracy::Float64)
    (; sides, saddle, pull), (; λ, Δs, Δλ, ratio, aim) = solver, duals(solver)
    descent = solver.trial.gradient .= .-view(solver.residual, eachindex(saddle.x))
    Δλ .= aim ./ solver.point.s .- λ
    fill!(pull, 0)
    foreach(k -> pull[sides[k].row] += sides[k].sign * Δλ[k], eachindex(sides))
    solve_saddle!(saddle, descent, pull, solver.drift, accuracy)
    map!(side -> -side.sign * saddle.change[side.row], Δs, sides)
    Δλ .-= ratio .* Δs
    return nothing
end

"The longest step, up to 1, that leaves a share `left` of each entry of `x`."
function longest_step(x::Vector{Float64}, change::Vector{Float64}, left::Float64 = 0.01)
    worst = 1 - left
    @inbounds @fastmath for k in eachindex(x)
        worst = max(worst, -change[k] / x[k])
    end
    return (1 - left) / worst
end

"The slope of the merit of weight `t` along the step."
function slope(solver::ConstrainedSolver, t::Float64)
    (; point), (; Δs) = solver, duals(solver)
    return inner(point.gradient, solver.saddle.x) -
        t * sum(k -> Δs[k] / point.s[k], eachindex(Δs); init = 0.0)
end

# These were chosen for the least work on random dense limits and on simplices, of 10 to 50 outputs.
const CRAMPED = 0.5 # a step that the limits cut to less than this raises the barrier
const RAISE = 0.2
const RECENTRE = 0.03
const FAST = 0.05  # a factor is kept while each step shrinks the error bound this much
const STRAY = 0.09 # and the energy's Hessian while it foretells the gradient this well

"A step along the residual alone. From a cold start it shows for less work whether limits are in the way."
function sketch_step!(solver::ConstrainedSolver)
    (; saddle, sides), (; Δs) = solver, duals(solver)
    x = copyto!(saddle.x, 1, solver.residual, 1, length(saddle.x))
    copyto!(saddle.input, x)
    x .*= -inner(x, x) / inner(saddle.input, ask(ask_product, saddle).output)
    multiply_rows!(saddle.change, solver.region, x)
    map!(side -> -side.sign * saddle.change[side.row], Δs, sides)
    return nothing
end

"The barrier's weight that suits the step at hand."
function raised_weight(solver::ConstrainedSolver)
    (; τ, point, sides), (; Δs) = solver, duals(solver)
    reach = longest_step(point.s, Δs)
    wider = reach < CRAMPED ? -RAISE * reach * slope(solver, τ) / sqrt(length(sides)) : τ
    return wider > τ ? wider : τ
end

"Take the barrier's weight `t`, from a point that is drawn a little towards the centre."
function raise_barrier!(solver::ConstrainedSolver, t::Float64)
    (; point, centre, sides) = solver
    if point.y != centre.y
        point.y .+= RECENTRE .* (centre.y .- point.y)
        point.s .+= RECENTRE .* (room.(Ref(solver), sides) .- point.s)
        visit!(point, solver)
    end
    duals(solver).λ .= t ./ point.s
    return nothing
end

"The mean of `λ s` to aim at, by Mehrotra's rule: the further a step can `reach`, the lower."
function lowered_weight(solver::ConstrainedSolver, reach::Float64)
    (; λ, Δs, Δλ), s = duals(solver), solver.point.s
    dual, hoped, now = longest_step(λ, Δλ), 0.0, inner(λ, s)
    @inbounds @simd for k in eachindex(λ)
        hoped += (λ[k] + dual * Δλ[k]) * (s[k] + reach * Δs[k])
    end
    return now / length(λ) * (hoped / now)^3
end

"Aim at `λ s = t`, less a `share` of the second-order term of the last step, if that still descends."
function correct_step!(solver::ConstrainedSolver, t::Float64, share::Float64, accuracy::Float64)
    (; Δs, Δλ, aim) = duals(solver)
    # Corrected steps that descend ever less can come to rest short of the minimiser.
    enough = t == solver.τ ? min(slope(solver, t), 0) / 10 : 0.0
    aim .= t .- share .* Δs .* Δλ
    find_step!(solver, accuracy)
    slope(solver, t) < enough || (fill!(aim, t); find_step!(solver, accuracy))
    return nothing
end

# The barrier's weight `t` is normally the program's own. If a step runs into the limits, it is
# raised once and then lowered again, since a path along them takes a step for each limit.
function follow_barrier!(solver::ConstrainedSolver{T}, limits::Limits{T}) where {T}
    (; τ, sides), (; λ, Δs, aim) = solver, duals(solver)
    begin_inside!(solver)
    λ .= τ ./ solver.point.s
    t, least, before, iterations, idle, α, renew = τ, Inf, Inf, 0, 0, 0.0, true
    if !isempty(sides) && solver.point.y == solver.centre.y && limits.max_iter > 0
        barrier_residual!(solver, solver.point)
        sketch_step!(solver)
        t = raised_weight(solver)
        raise_barrier!(solver, t)
    end
    raised = t > τ
    while true
        point = solver.point
        bound = barrier_bound!(solver, point, τ)
        measure_drift!(solver)
        status = stopping_status(point.f, bound, limits, idle)
        if status != MAX_ITER || iterations >= limits.max_iter
            note_slacks!(solver)
            return Outcome{Float64}(merit(point, τ), iterations, status, bound)
        end
        iterations += 1
        reusable = t == τ && α == 1 && bound <= FAST * before
        reusable || factorise_barrier!(solver, renew)
        accuracy, before = min(1.0e-3, bound), bound
        fill!(aim, τ)
        find_step!(solver, accuracy)
        if !raised && (t = raised_weight(solver)) > τ
            raised, renew, α = true, false, 0.0
            raise_barrier!(solver, t)
            continue
        end
        reach = longest_step(point.s, Δs)
        if t > τ && (α > 0.5 || α == 0 || idle > 0)
            t = max(τ, min(lowered_weight(solver, reach), idle > 0 ? t / 3 : t))
            idle, least = 0, Inf
        end
        if t > τ || reach < 1 || !reusable && bound > 1.0e-3
            correct_step!(solver, t, t > τ ? 1.0 : reach, accuracy)
        end
        value = merit(point, t)
        α, renew = backtrack!(solver, t, value, bound)
        progress = bound < 0.9 * least || merit(solver.point, t) < value - rounding(T(value))
        idle, least = progress ? 0 : idle + 1, min(least, bound)
    end
end

"""
Take the step, halving it until the merit falls below `value`. Returns its length, and whether the
energy's Hessian should be renewed.
"""
function backtrack!(
    solver::ConstrainedSolver{T},
    t::Float64,
    value::Float64,
    bound::Float64,
) where {T}
    (; point, trial, saddle, multipliers, drift), (; λ, Δs, Δλ) = solver, duals(solver)
    longest, decrease = longest_step(point.s, Δs), max(-slope(solver, t), 0)
    allowed = 2 * sum(i -> abs(multipliers[i] * drift[i]), eachindex(drift); init = 0.0)
    curved = add_rows!(copyto!(saddle.work[2], solver.residual), solver.region, saddle.ν)
    combine!(λ, λ, longest_step(λ, Δλ), Δλ)
    shrinkage() = barrier_bound!(solver, trial, t) / bound
    α = longest
    for _ in 1:60
        combine!(trial.y, point.y, α, saddle.x)
        all(>(0), combine!(trial.s, point.s, α, Δs)) || break
        found = merit(visit!(trial, solver), t)
        if is_acceptable(shrinkage, T(found), T(value + allowed), T(α * decrease))
            solver.point, solver.trial = trial, point
            # Multipliers far from `t / s` would make the Hessian useless.
            λ .= clamp.(λ .* trial.s, 1.0e-10 * t, 1.0e10 * t) ./ trial.s
            return α, α < longest || has_strayed(trial.gradient, point.gradient, α, curved)
        end
        α /= 2
    end
    visit!(point, solver)
    λ .= t ./ point.s
    return 0.0, true
end

"Whether the gradient has moved from `before` otherwise than by `-α curved`, as the Hessian foretold."
function has_strayed(gradient::Vector, before::Vector, α::Float64, curved::Vector)
    strayed = foretold = 0.0
    @inbounds @simd for j in eachindex(gradient)
        strayed += (gradient[j] - before[j] + α * curved[j])^2
        foretold += (α * curved[j])^2
    end
    return !(strayed <= STRAY^2 * foretold)
end

function note_slacks!(solver::ConstrainedSolver)
    (; above, below) = solver
    foreach(i -> above[i] = below[i] = 0, solver.centre.independent)
    for (side, s) in zip(solver.sides, solver.point.s)
        (side.sign > 0 ? above : below)[side.row] = s
    end
    return nothing
end
