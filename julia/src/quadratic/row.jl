# One row of `solve_qp`: the choice of units and of a method, and the adjoint.

"The furthest that rounding to Float32 may move a solution into its region, as a share of its length."
const MOST_INWARD_MOVE = 1.0e-4

"""
Solve the row that is loaded, in the first units that give a certified verdict. Those of the matrices
nearly always do. The next are the variables' own sizes, and the last are the caller's.
"""
function solve_row!(solver::QuadraticSolver)
    candidate = solver.candidate
    status, certified = solve_in_units!(solver)
    if !certified && solver.units != own_sizes!(solver) && use_units!(solver, solver.own_sizes)
        status, certified = solve_in_units!(solver)
    end
    if !certified && any(!=(1), solver.shared_units) && use_units!(solver, one.(solver.units))
        status, certified = solve_in_units!(solver)
    end
    certified && return status
    status in (INFEASIBLE, UNBOUNDED) && (candidate.y[1] = NaN)
    return status in (MAX_ITER, NON_FINITE) ? status : STALLED
end

"The row's status in the present units, and whether that is certified."
function solve_in_units!(solver::QuadraticSolver)
    solver.candidate.travelled, solver.candidate.iterations = 0, 0
    return solver.constrained.τ > 0 ? smooth_row!(solver) : solve_exactly!(solver)
end

"The status of the program without a barrier, and whether that is certified."
function solve_exactly!(solver::QuadraticSolver)
    (; candidate, face, constrained, room, rows) = solver
    solved() = candidate.degenerate ? DEGENERATE : CONVERGED
    guess!(solver) && return solved(), true
    # The quick methods fail on limits that conflict by rounding, until those have given way.
    locate!(solver)
    has_moved = candidate.region.moved && constrained.centre.status == CONVERGED
    has_moved && guess!(solver) && return solved(), true
    status = search!(() -> is_optimal(solver), candidate, face, constrained, room, rows)
    status == CONVERGED && return solved(), true
    status == INFEASIBLE &&
        return status, holds(scales -> proves_infeasible(candidate, scales), solver)
    return status, status == UNBOUNDED && is_unbounded(solver)
end

"Whether one of the quick methods finds a certified solution."
function guess!(solver::QuadraticSolver)
    (; candidate, face, reduction, rows) = solver
    if suits_exchanges(candidate) && guess_by_exchanges!(candidate, reduction, face, rows)
        is_optimal(solver) && return true
    end
    return guess_by_reduction!(candidate, reduction) && is_optimal(solver)
end

"Whether `test(scales)` holds without any, which is quick and usual, or else with the row's `Scales`."
function holds(test::F, solver::QuadraticSolver) where {F}
    test(nothing) && return true
    return test(Scales(solver.candidate, own_sizes!(solver) ./ solver.units))
end

"Whether the candidate passes the componentwise test of a minimiser."
function is_optimal(solver::QuadraticSolver)
    candidate = solver.candidate
    (; y, λ) = candidate
    return moves_are_rounding(solver, y) &&
        holds(solver) do scales
            is_feasible(candidate, y, λ, scales) && is_stationary(candidate, λ, scales)
        end
end

"Whether the candidate's ray passes the componentwise test."
function is_unbounded(solver::QuadraticSolver)
    start = solver.constrained.centre.y
    return moves_are_rounding(solver, start) &&
        holds(scales -> proves_unbounded(solver.candidate, start, scales), solver)
end

"""
Round the solution to Float32, into `solver.narrow`, so that it still meets its inequalities wherever
they leave room. Returns whether that succeeded.
"""
function round_solution!(solver::QuadraticSolver)
    (; candidate, constrained, workspace, narrow) = solver
    (; region, near, centre) = constrained
    y = copyto!(workspace.y, 1, candidate.y, 1, length(narrow))
    constrained.τ > 0 || map!(i -> is_equality(region, i), centre.held, 1:length(region))
    round_inside!(narrow, y, near, centre, true) || return false
    return magnitude(y .-= narrow) <= MOST_INWARD_MOVE * padded_length(candidate.y)
end

"""
The length of a row's state. It begins with `y` and the multipliers. With a barrier the two
slacks of each row follow, and then the ridge. The units come last.
"""
state_height(n::Int, m::Int, smoothing::Float64) = 2n + (smoothing > 0 ? 3m + 1 : m)

"""
Solve `P x + G'ν + dy = 0` for the rows that hold `state`'s `y`, into `candidate.step` and `solver.ν`.
Where that has many solutions or none, as along a flat direction, `x` has no part in those directions.
"""
function reverse_row!(
    solver::QuadraticSolver,
    state::AbstractVector,
    dy::AbstractVector,
    shared::Bool,
)
    (; candidate, face, reduction, constrained, workspace, rows, ν) = solver
    (; region, objective, λ, residual, step, equalities) = candidate
    n, m = length(dy), length(λ)
    use_units!(solver, copyto!(solver.stored_units, 1, state, length(state) - n + 1, n))
    view(fill!(residual, 0), 1:n) .= dy .* solver.units
    copyto!(λ, 1, state, n + 1, m)
    if constrained.τ > 0
        set_ridge!(solver, state[n + 3m + 1])
        workspace.y .= view(state, 1:n) ./ solver.units
        copyto!(workspace.saved, 1, state, n + 1, 3m)
        workspace.dy .= .-view(residual, 1:n)
        adjoint!(constrained, workspace, false)
        copyto!(step, constrained.saddle.x)
        copyto!(ν, constrained.saddle.ν)
        return nothing
    end
    if shared &&
            !suits_exchanges(candidate) &&
            reduce!(reduction, equalities, candidate.values) &&
            reverse_reduced!(step, fill!(ν, 0), reduction, λ, residual)
        face = reduction.face
        foreach(i -> ν[i] == 0 || add_row!(residual, region, i, ν[i]), reduction.rows)
    else
        fill!(ν, 0)
        open_face!(face, list_rows!(i -> λ[i] != 0, rows, m))
        for i in equalities
            λ[i] == 0 && hold!(face, i)
        end
        descent!(step, conjugate!(face), residual, curved(face))
    end
    absorb!(ν, face, add_curvature!(residual, residual, objective, step))
    return nothing
end

"After `reverse_row!`. An exact equality can only be widened, so the limit that presses has it all."
function upper_share(solver::QuadraticSolver, i::Int)
    return solver.constrained.τ > 0 ?
        upper_share(solver.constrained, i) :
        (1 + sign(solver.candidate.λ[i])) / 2
end
