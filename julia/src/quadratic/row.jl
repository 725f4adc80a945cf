# One row of `solve_qp`: loading its arrays, the choice of a method, and the adjoint.

"""
The arrays of a batch of programs, or their gradients. `A` is transposed, as NumPy lays it out. The last
axis of each has one entry if the array is shared, and otherwise one for each row.
"""
struct QuadraticData
    P::Array{Float64, 3}
    q::Matrix{Float64}
    A::Array{Float64, 3}
    lower::Matrix{Float64}
    upper::Matrix{Float64}
end

"What is wrong with a row's arrays."
@enum Fault::UInt8 SOUND BAD_P BAD_Q BAD_A BAD_LOWER BAD_UPPER NOT_CONVEX

"""
What one thread needs to solve one row after another. `P` and `A` are those of the last row, as given,
and what was made of them is kept for as long as the next ones are equal.
"""
mutable struct QuadraticSolver
    const candidate::Candidate
    const face::Face
    const reduction::Reduction
    const constrained::ConstrainedSolver{Float64}
    const workspace::Workspace{Float64}
    const room::Metric
    const rows::Vector{Int}
    const ν::Vector{Float64}
    const P::Matrix{Float64}
    const A::Matrix{Float64}
    const balanced::Vector{Float64}
    const units::Vector{Float64}
    loaded::Bool
end

function QuadraticSolver(set::FeasibleSet, smoothing::Float64)
    n, m = size(set.A, 1), size(set.A, 2)
    objective, workspace = Objective(n, smoothing),
        Workspace(Dict{Symbol, Parameter{Float64}}(), n, n)
    system = CholeskySystem{Float64}(n)
    constrained = ConstrainedSolver(objective, workspace, set, smoothing, system)
    region = constrained.region
    return QuadraticSolver(
        Candidate(region, objective),
        Face(region, objective),
        Reduction(region, objective),
        constrained,
        workspace,
        Metric(system.factor, zeros(n)),
        [],
        zeros(m),
        zeros(n, n),
        zeros(n, m),
        ones(n),
        ones(n),
        false,
    )
end

"Copy the matrix of `row` to `to`, and return whether that changed it."
function replace_with!(to::Matrix{Float64}, from::Array{Float64, 3}, row::Int)
    before = (min(row, size(from, 3)) - 1) * length(to)
    same = all(k -> to[k] === from[before + k], 1:min(length(to), 4))
    if same
        @inbounds @simd for k in eachindex(to)
            same &= to[k] === from[before + k]
        end
    end
    same || copyto!(to, 1, from, before + 1, length(to))
    return !same
end

"Take the arrays of `row`. With `again`, the last row loaded was of the same `data`."
function load_row!(
    solver::QuadraticSolver,
    data::QuadraticData,
    row::Int,
    precision::Float64,
    again::Bool,
)
    (; candidate, P, A, units, room) = solver
    (; region, objective, equalities) = candidate
    known, solver.loaded = solver.loaded && precision == candidate.precision, false
    is_new(to, from) = !(known && again && size(from, 3) == 1) &&
        replace_with!(to, from, row) | !known
    new_P, new_A, candidate.precision = is_new(P, data.P), is_new(A, data.A), precision
    q = copy_columns!(objective.q, 1, data.q, min(row, size(data.q, 2)), length(units))
    new_P && !is_finite(P) && return BAD_P
    is_finite(q) || return BAD_Q
    new_A && !is_finite(A) && return BAD_A
    (new_P || new_A) && balance!(solver.balanced, P, A, room.scale)
    new_units = limit_units!(units, solver.balanced, q)
    if (new_P || new_units) && !make_convex!(load_matrix!(objective, P, units), room, precision)
        # Where a variable's entries of `P` are only rounding, a large unit has magnified that.
        new_units = true
        make_convex!(load_matrix!(objective, P, fill!(units, 1)), room, precision) ||
            return NOT_CONVEX
    end
    (new_A || new_units) && load_matrix!(region, A, j -> @inbounds units[j])
    solver.reduction.stale |= new_P || new_A || new_units
    view(q, eachindex(units)) .*= units
    # While the region stays, so does the centre that was found for it.
    if new_A || new_units || !again || size(data.lower, 2) + size(data.upper, 2) > 2
        load_limits!(region, RowLimits(data.lower, data.upper, EUCLIDEAN.L), row)
        any(isnan, region.lower) && return BAD_LOWER
        any(isnan, region.upper) && return BAD_UPPER
        list_rows!(i -> is_equality(region, i), equalities, length(region))
    end
    solver.loaded = true
    return SOUND
end

function solve_row!(solver::QuadraticSolver)
    (; candidate, face, reduction, constrained, rows) = solver
    candidate.travelled, candidate.iterations = 0, 0
    constrained.τ > 0 && return smooth_row!(solver)
    guessed = suits_exchanges(candidate) && guess_by_exchanges!(candidate, reduction, face, rows)
    status = guessed || guess_by_reduction!(candidate, reduction) ? CONVERGED : search!(solver)
    return status == CONVERGED && candidate.degenerate ? DEGENERATE : status
end

search!(solver::QuadraticSolver) = search!(
    solver.candidate,
    solver.face,
    solver.constrained,
    solver.room,
    solver.rows,
)

"The minimiser with a barrier, certified by the multipliers that its slacks give."
function smooth_row!(solver::QuadraticSolver)
    (; candidate, constrained, workspace) = solver
    (; region, objective, y, λ, residual) = candidate
    fill!(workspace.y, 0)
    outcome = minimise!(constrained, workspace, Limits(ACCEPTED / 10, DEFAULT_MAX_ITER))
    (; τ, above, below) = constrained
    # Only the ridge holds `y` back if the program is unbounded, and it does so far away.
    if outcome.status != INFEASIBLE && !(magnitude(workspace.y) <= 100)
        status = search!(solver)
        status in (INFEASIBLE, UNBOUNDED) && return status
    end
    copyto!(fill!(y, 0), workspace.y)
    copyto!(λ, constrained.multipliers)
    candidate.iterations = outcome.iterations
    isnan(y[1]) && return outcome.status
    foreach(i -> above[i] > 0 && (λ[i] = τ / above[i] - τ / below[i]), eachindex(λ))
    evaluate!(candidate)
    add_rows!(combine!(residual, residual, ridge(objective), y), region, λ)
    multiply_rows!(candidate.values, region, y)
    error = share_of(padded_length(residual), force_size(candidate))
    return outcome.status in (STALLED, MAX_ITER) && error <= ACCEPTED ? CONVERGED : outcome.status
end

"The length of a row's state: `y` and the multipliers, and with a barrier the slacks."
state_height(n::Int, m::Int, smoothing::Float64) = n + (smoothing > 0 ? 3m : m)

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
    view(fill!(residual, 0), 1:n) .= dy .* solver.units
    copyto!(λ, 1, state, n + 1, m)
    if constrained.τ > 0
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
