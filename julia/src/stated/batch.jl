# The samples of `solve_qp`, spread over the threads.

"""
The result of `solve_qp`, with one column or entry for each sample. `ray` is zero, but for an
`UNBOUNDED` sample a direction in which the objective falls for ever. That sample and an
`INFEASIBLE` one have NaN for `y`. `state` has `y` and then the `multipliers`, `λ`.

| field | meaning |
|---|---|
| `primal_residual` | the most by which `A y` passes a bound |
| `dual_residual` | the largest entry of `P y + q + A'λ` |
| `gap` | the sum of each multiplier's size times the distance to its bound |
"""
Base.@kwdef struct QuadraticSolution
    y::Matrix{Float64}
    ray::Matrix{Float64} = zero(y)
    objective::Vector{Float64} = fill(NaN, size(y, 2))
    primal_residual::Vector{Float64} = copy(objective)
    dual_residual::Vector{Float64} = copy(objective)
    gap::Vector{Float64} = copy(objective)
    iterations::Vector{Int} = zeros(Int, size(y, 2))
    status::Vector{Status} = fill(CONVERGED, size(y, 2))
    state::Matrix{Float64}
    constraints::Int
end

function multipliers(solution::QuadraticSolution)
    return solution.state[size(solution.y, 1) .+ (1:solution.constraints), :]
end

converged(solution::QuadraticSolution) = is_converged.(solution.status)

"""
One call on `count` samples. `begun` says which `solvers` have loaded one of them. With `narrow`, each
solution is rounded to Float32.
"""
struct QuadraticBatch{S}
    solvers::Vector{S}
    data::QuadraticData
    count::Int
    errors::RelativeErrors
    narrow::Bool
    begun::Vector{Bool}
    faults::Vector{Fault}
end

"The number of threads that `count` samples of this much `work` each pay for."
worker_count(count::Int, work::Int) = clamp(
    min(pool_size(count * work), count),
    1,
    Threads.nthreads(),
)

"A batch for so many `workers`. `solvers` grows to that number by `new_solver()`."
function QuadraticBatch(
    new_solver::F,
    solvers::Vector,
    workers::Int,
    data,
    count,
    errors,
    narrow,
) where {F}
    while length(solvers) < workers
        push!(solvers, new_solver())
    end
    faults = fill(SOUND, count)
    return QuadraticBatch(solvers, data, count, errors, narrow, zeros(Bool, workers), faults)
end

block_count(batch::QuadraticBatch) = min(batch.count, 16 * length(batch.begun))
samples_of(batch::QuadraticBatch, block::Int) = portion(batch.count, block_count(batch), block)

"Call `action(solver, sample)` for each sample of `block` once it is loaded, up to the first fault."
function each_sample(action::F, batch::QuadraticBatch, block::Int, worker::Int) where {F}
    (; data, errors, begun, faults) = batch
    solver = batch.solvers[worker]
    again = begun[worker]
    begun[worker] = true
    for sample in samples_of(batch, block)
        checkpoint()
        faults[sample] = load_sample!(solver, data, sample, errors, again)
        again = true
        faults[sample] == SOUND && action(solver, sample)
        faults[sample] == SOUND || break
    end
    return nothing
end

"Solve every sample. The result is of no use if `batch.faults` then has one."
function solve(batch::QuadraticBatch)
    n, m = size(batch.data)
    y = Matrix{Float64}(undef, n, batch.count)
    state = Matrix{Float64}(undef, state_size(batch.solvers[1]), batch.count)
    solution = QuadraticSolution(; y, state, constraints = m)
    with_pool(length(batch.begun)) do pool
        parallel(solve_programs!, pool, (batch, solution), block_count(batch))
    end
    return solution
end

function solve_programs!(job::Tuple{<:QuadraticBatch, QuadraticSolution}, block::Int, worker::Int)
    batch, solution = job
    return each_sample(batch, block, worker) do solver, sample
        scale_sample!(solver) || return batch.faults[sample] = NOT_CONVEX
        record!(solution, sample, solver, solve_sample!(solver))
        if batch.narrow && !isnan(solution.y[1, sample]) && round_solution!(solver)
            record_rounded!(view(solution.y, :, sample), solver)
        end
    end
end

"""
The length of a sample's state. It begins with `y` and the multipliers. With a barrier, the saved
state of its blocks and the ridge follow. The units come last.
"""
function state_size(solver::QuadraticSolver)
    (; τ, region) = solver.constrained
    return 2 * variables(region) + (τ > 0 ? length(solver.workspace.saved) + 1 : length(region))
end

"Write the candidate to `solution`, in the caller's units."
function record!(solution::QuadraticSolution, sample::Int, solver::QuadraticSolver, status::Status)
    (; region, objective, y, λ, values, residual, step, value, iterations) = solver.candidate
    (; program, units) = solver
    n, m = length(units), length(λ)
    state = view(solution.state, :, sample)
    solution.status[sample] = status
    solution.iterations[sample] = iterations
    if status == UNBOUNDED
        normalize!(view(solution.ray, :, sample) .= view(step, 1:n) .* units)
        solution.objective[sample] = -Inf
    end
    if solver.constrained.τ > 0
        copyto!(state, n + 1, solver.workspace.saved)
        state[end - n] = objective.ridge
    end
    copyto!(solution.state, sample * length(state) - n + 1, units, 1, n)
    found = !(status in (INFEASIBLE, UNBOUNDED, NON_FINITE) || isnan(y[1]))
    found || status == INFEASIBLE || fill!(λ, 0)
    for j in 1:n
        solution.y[j, sample] = state[j] = found ? y[j] * units[j] : NaN
    end
    violation = gap = 0.0
    @inbounds @simd for i in 1:m
        value_as_stated = values[i] * region.lengths[i]
        slack = min(program.upper[i] - value_as_stated, value_as_stated - program.lower[i])
        multiplier = state[n + i] = λ[i] / region.lengths[i]
        violation = max(violation, -slack)
        gap += ifelse(multiplier == 0, 0.0, abs(multiplier * slack))
    end
    found || return nothing
    solution.objective[sample] = value
    solution.primal_residual[sample] = abs(violation)
    solution.dual_residual[sample] = maximum(j -> abs(residual[j]) / units[j], 1:n)
    solution.gap[sample] = gap
    return nothing
end

"Write the solution that `round_solution!` has found."
record_rounded!(y::AbstractVector, solver::QuadraticSolver) = y .= solver.narrow .* solver.units
