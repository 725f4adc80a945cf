# The method for any convex quadratic program, linear ones included. A proximal step, which is a
# projection, changes many limits at once. The minimiser on the face that it ends on is then found
# exactly. The objective falls each time, so no face comes twice.

const MOST_ROUNDS = 60
const MOST_IDLE_ROUNDS = 6

"How far a proximal step may go, as a multiple of the length of `y`."
const STRIDE = 1.0e3

"""
    search!(is_certified, candidate, face, solver, room, rows) -> Status

A point is `CONVERGED` once its error in norm is small and `is_certified()` holds. `INFEASIBLE` leaves its
proof in `candidate.λ`, and `UNBOUNDED` its ray in `candidate.step`.
"""
function search!(
    is_certified::F,
    candidate::Candidate,
    face::Face,
    solver::ConstrainedSolver,
    room::Metric,
    rows::Vector{Int},
) where {F}
    (; near, centre), y = locate!(solver), fill!(release_all!(candidate).y, 0)
    status = centre.status
    status == INFEASIBLE && copy_proof!(candidate.λ, near)
    status == CONVERGED || (y[1] = NaN; return status)
    copyto!(y, centre.y)
    candidate.travelled, least, idle = 0, Inf, 0
    for _ in 1:MOST_ROUNDS
        checkpoint()
        release_all!(candidate)
        empty!(rows)
        # Where rounding defeats a projection, a shorter step in a rounder metric serves.
        if any(caution -> step_proximally!(candidate, near, room, caution), (1.0, 1.0e3, 1.0e6))
            foreach(side -> (take_side!(candidate, side); push!(rows, side.row)), near.working)
        end
        open_face!(face, rows)
        foreach(i -> i in rows || hold!(face, i), candidate.equalities)
        descend!(candidate, face, solver.pull) || return UNBOUNDED
        error = certify!(candidate, face)
        isfinite(candidate.value) || return NON_FINITE
        idle = candidate.value < least - AIM * abs(candidate.value) ? 0 : idle + 1
        least = min(least, candidate.value)
        error <= (idle > 0 ? ACCEPTED : AIM) && is_certified() && return CONVERGED
        idle >= MOST_IDLE_ROUNDS && return STALLED
    end
    return MAX_ITER
end

"Move to the minimiser on the region of the objective plus `ρ ‖y - y₀‖² / 2`. Returns whether it was found."
function step_proximally!(candidate::Candidate, near::Nearest, room::Metric, caution::Float64)
    (; objective, y, residual) = candidate
    slope = padded_length(gradient!(residual, objective, y))
    stride = STRIDE * (iszero(y) ? 1.0 : padded_length(y))
    ρ = caution * max(1.0e-6 * objective.size, slope / stride)
    metric = metric!(room, objective, ρ)
    metric === nothing && return false
    copyto!(restart!(near, metric).y, 1, y, 1, length(near.y))
    solve_lower!(copyto!(near.column, residual), metric)
    move!(near, -1.0)
    extent!(candidate)
    candidate.travelled = max(candidate.travelled, near.size)
    approach!(near) == CONVERGED || return false
    copyto!(y, near.y)
    return true
end

"Go to the minimiser on `face`, holding each limit that is met on the way. Returns `false` if there is none."
function descend!(candidate::Candidate, face::Face, moves::Vector{Float64})
    (; objective, y, residual, step, λ) = candidate
    while true
        checkpoint()
        candidate.iterations += 1
        conjugate!(face)
        # The second step mends the rounding of the first.
        blocked = any(1:2) do _
            place!(y, face, candidate.targets)
            descent!(step, face, gradient!(residual, objective, y), curved(face))
            advance!(candidate, face, moves, 1.0) < 1
        end
        blocked && continue
        face.flat == 0 && return true
        absorb!(λ, face, gradient!(residual, objective, y))
        noise = AIM / 4 * force_size(candidate)
        fill!(λ, 0)
        size = padded_length(descent!(step, face, residual, 1:face.flat))
        slope = -padded_inner(step ./= max(size, floatmin()), residual)
        slope > noise || return true
        advance!(candidate, face, moves, Inf) == Inf && return slope <= slope_error(candidate, step)
    end
end

"Move along `candidate.step`, by `most` or up to a limit, which is then held. Returns how far."
function advance!(candidate::Candidate, face::Face, moves::Vector{Float64}, most::Float64)
    (; region, y, step, sides, values) = candidate
    multiply_rows!(values, region, y)
    multiply_rows!(moves, region, step)
    least = most == Inf ? PARALLEL : 0.0
    while true
        reach, blocking = most, Side(0, 0)
        for (i, move) in enumerate(moves)
            sides[i] == 0 && abs(move) > least || continue
            side = Side(i, sign(move))
            distance = max((limit(region, side) - values[i]) / move, 0)
            distance < reach && ((reach, blocking) = (distance, side))
        end
        if blocking.row == 0 || hold!(face, blocking.row)
            reach < Inf && combine!(y, y, reach, step)
            blocking.row == 0 || take_side!(candidate, blocking)
            return reach
        end
        moves[blocking.row] = 0
    end
end
