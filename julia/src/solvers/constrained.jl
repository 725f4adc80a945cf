# A constrained solve from start to end: judge the region, run a method, round the result into the
# region, and save what the adjoint needs.

"A point `y`, with the energy `f` there, its `gradient`, and the `barrier` of all blocks."
mutable struct Point
    const y::Vector{Float64}
    const gradient::Vector{Float64}
    f::Float64
    barrier::Float64
end

Point(n::Int) = Point(zeros(n), zeros(n), 0, 0)

"""
A damped Newton method under constraints, which `drive` runs. Each defines:

- `start!(method, solver)`: move `solver.point` into the region, and return the `Progress` there.
- `step!(method, solver, progress)`: take one step, and return the new `Progress`.
- `finish!(method, solver)`: record the solution's slacks in `solver.linear`.

Each keeps `solver.multipliers` current, so that `∇f + G' multipliers` vanishes at the solution.
"""
abstract type ConstrainedMethod end

"""
Minimises an energy on each sample's region: by the `InteriorPoint` method with a barrier of weight
`τ`, or exactly by `SequentialQP` if that is zero. All but the energy is in Float64, since the
curvatures span many decades. Its constraint blocks are `linear` and any `nonlinear` ones.
"""
Base.@kwdef mutable struct ConstrainedSolver{T} <: Solver{T}
    const τ::Float64
    const method::ConstrainedMethod
    const region::Region
    const system::SchurComplement{T}
    const energy::OpaqueEnergy{T} = system.energy
    const kkt::KKT = KKT(region)
    const projector::ActiveSet = ActiveSet(; region)
    const centre::Centre = Centre(region)
    const linear::LinearBlock = LinearBlock(; region, centre)
    const nonlinear::Vector{ConstraintBlock} = ConstraintBlock[]
    const multipliers::Vector{Float64} = zeros(length(region))
    point::Point = Point(variables(region))
    trial::Point = Point(variables(region))
    # Scratch:
    const values::Vector{Float64} = zeros(length(region))
    const residual::Vector{Float64} = zero(kkt.x)
    const indices::Vector{Int} = Int[]
    const metric::Metric = diagonal_metric(zeros(variables(region)))
end

function ConstrainedSolver(
    energy::Energy{T},
    workspace::Workspace{T},
    set::FeasibleSet,
    τ::Float64,
    hessian_solver::HessianSystem{Float64},
    nonlinear::Vector{Any} = Any[],
) where {T}
    τ >= 0 || throw(ArgumentError("the barrier must not be negative"))
    τ > 0 || isempty(nonlinear) || throw(ArgumentError("nonlinear constraints need a barrier"))
    region = Region(set, length(workspace.y))
    method = τ > 0 ? InteriorPoint() : SequentialQP()
    system = SchurComplement(energy, region, hessian_solver)
    solver = ConstrainedSolver{T}(; τ, method, region, system)
    for constraint in nonlinear
        push!(solver.nonlinear, invokelatest(new_block, constraint, region)::ConstraintBlock)
    end
    reserve!(workspace, :multipliers, length(region))
    reserve!(workspace, :blocks, reduce_blocks(state_size, +, solver))
    return solver
end

"Combine the results of `f(block)` by `op`. Only the nonlinear blocks cost a dynamic call."
@inline function reduce_blocks(f::F, op::G, solver::ConstrainedSolver) where {F, G}
    total = f(solver.linear)
    for block in solver.nonlinear
        total = op(total, invokelatest(f, block)::typeof(total))
    end
    return total
end

@inline function each_block(action::F, solver::ConstrainedSolver) where {F}
    action(solver.linear)
    return foreach(block -> invokelatest(action, block), solver.nonlinear)
end

refresh!(solver::ConstrainedSolver) = refresh!(solver.energy)

"How far inside the bounds the barrier starts, for outputs of about unit size."
const START_MARGIN = 0.3

"Find the centre of the region, unless the last sample had the same one. Returns its status."
function find_centre!(solver::ConstrainedSolver)
    (; τ, region, projector, centre) = solver
    region.changed && find_centre!(centre, projector, τ > 0 ? START_MARGIN : 0.0)
    region.changed = false
    return centre.status
end

function minimise!(solver::ConstrainedSolver{T}, workspace::Workspace, stopping::Stopping) where {T}
    centre = solver.centre
    clear_solution!(solver.linear)
    find_centre!(solver) == CONVERGED || return give_up!(solver, workspace, centre.status)
    is_inside_nonlinear(solver, centre.values) || return give_up!(solver, workspace, STALLED)
    all(isfinite, workspace.y) ? copyto!(solver.point.y, workspace.y) : fill!(solver.point.y, 0)

    # Half of the tolerance is left for the errors of rounding.
    outcome = descend!(solver, Stopping{Float64}(stopping.tol / 2, stopping.max_iter))
    save!(workspace, solver)

    (; objective, iterations, status) = outcome
    if !round_inside!(workspace.y, solver.point.y, solver) &&
            !round_inside!(workspace.y, centre.y, solver)
        return give_up!(solver, workspace, status == NON_FINITE ? status : STALLED)
    end
    error_bound = status == NON_FINITE ?
        Inf :
        outcome.error_bound + rounding_distance(solver, workspace.y)
    if status == CONVERGED && !(error_bound <= stopping.tol)
        status = STALLED
    end
    return Outcome{T}(objective, iterations, status, error_bound)
end

"Run the method from `solver.point`, in a region whose centre has been found."
function descend!(solver::ConstrainedSolver, stopping::Stopping{Float64})
    fill!(solver.multipliers, 0)
    start = start!(solver.method, solver)
    outcome = drive(progress -> step!(solver.method, solver, progress), start, stopping)
    finish!(solver.method, solver)
    return outcome
end

"Whether the constraints' `values` are strictly inside the nonlinear blocks."
function is_inside_nonlinear(solver::ConstrainedSolver, values::Vector{Float64})
    return all(block -> invokelatest(start!, block, values)::Bool, solver.nonlinear)
end

function round_inside!(out::Vector, y::Vector{Float64}, solver::ConstrainedSolver)
    (; projector, centre, metric) = solver
    round_inside!(out, y, projector, centre.fixed, metric) || return false
    return is_inside_nonlinear(solver, projector.values)
end

"Return NaN in place of a point. For an empty region the saved multipliers are the proof."
function give_up!(solver::ConstrainedSolver{T}, workspace::Workspace{T}, status::Status) where {T}
    fill!(solver.multipliers, 0)
    status == INFEASIBLE && store_proof!(solver.multipliers, solver.projector)
    save!(workspace, solver)
    fill!(workspace.y, NaN)
    return Outcome{T}(NaN, 0, status, Inf)
end

"Call `action(block, state)` with each block's part of `saved`. These follow the multipliers."
function each_state(action::F, solver::ConstrainedSolver, saved::Vector) where {F}
    m = length(solver.region)
    stop = m + state_size(solver.linear)
    action(solver.linear, view(saved, (m + 1):stop))
    for block in solver.nonlinear
        start = stop + 1
        stop += invokelatest(state_size, block)::Int
        invokelatest(action, block, view(saved, start:stop))
    end
    return nothing
end

"Save the multipliers, in the units in which the constraints were stated, and each block's state."
function save!(workspace::Workspace, solver::ConstrainedSolver)
    view(workspace.saved, eachindex(solver.multipliers)) .= solver.multipliers ./
        solver.region.lengths
    return each_state((block, state) -> save!(state, block), solver, workspace.saved)
end

"`∇f + G'λ` at `point`, in `solver.residual`."
function residual!(solver::ConstrainedSolver, point::Point)
    residual = copyto!(fill!(solver.residual, 0), point.gradient)
    return add_rows!(residual, solver.region, solver.multipliers)
end

"Make the trial point the present one."
function accept_trial!(solver::ConstrainedSolver)
    solver.point, solver.trial = solver.trial, solver.point
    return nothing
end
