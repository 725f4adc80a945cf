# The rows of `solve_qp`, spread over the threads.

"""
The result of `solve_qp`, with one column or entry for each row. `ray` is zero, but for an `UNBOUNDED`
row a direction in which the objective falls for ever. That row and an `INFEASIBLE` one have NaN for
`y`. `state` has `y` and then the `multipliers`, `λ`.

| field | meaning |
|---|---|
| `primal_residual` | the most by which `A y` passes a limit |
| `dual_residual` | the largest entry of `P y + q + A'λ` |
| `gap` | the sum of each multiplier's size times the distance to its limit |
"""
struct QuadraticSolution
    y::Matrix{Float64}
    ray::Matrix{Float64}
    objective::Vector{Float64}
    primal_residual::Vector{Float64}
    dual_residual::Vector{Float64}
    gap::Vector{Float64}
    iterations::Vector{Int}
    status::Vector{Status}
    state::Matrix{Float64}
    limits::Int
end

multipliers(solution::QuadraticSolution) = solution.state[
    size(solution.y, 1) .+ (1:solution.limits),
    :,
]
converged(solution::QuadraticSolution) = is_converged.(solution.status)

"The threads' solvers, for matrices `A` with the entries of `pattern`. No result depends on their past."
mutable struct PreparedQuadratic
    const smoothing::Float64
    const solvers::Vector{QuadraticSolver}
    pattern::Matrix{Bool}
end

PreparedQuadratic(smoothing::Float64) = PreparedQuadratic(smoothing, [], zeros(Bool, 0, 0))

"Which entries are not zero in some row's matrix."
function pattern_of(A::Array{Float64, 3})
    pattern = zeros(Bool, size(A, 1), size(A, 2))
    for row in axes(A, 3)
        before, full = (row - 1) * length(pattern), true
        @inbounds @simd for k in eachindex(pattern)
            full &= pattern[k] |= A[before + k] != 0
        end
        full && break
    end
    return pattern
end

"""
One call on `count` rows. `begun` says which solvers have loaded one of them. With `narrow`, each
solution is rounded to Float32.
"""
struct QuadraticBatch
    solvers::Vector{QuadraticSolver}
    data::QuadraticData
    count::Int
    errors::RelativeErrors
    narrow::Bool
    begun::Vector{Bool}
    faults::Vector{Fault}
end

function QuadraticBatch(
    prepared::PreparedQuadratic,
    data::QuadraticData,
    count::Int,
    errors::RelativeErrors,
    narrow::Bool,
)
    (; solvers, smoothing), (n, m) = prepared, size(data.A)
    shapes = ((n, n), (n,), (n, m), (m,), (m,))
    n > 0 &&
        all(1:5) do k
            shape = size(getfield(data, k))
            Base.front(shape) == shapes[k] && last(shape) in (1, count)
        end ||
        throw(DimensionMismatch("the arrays do not fit $n variables, $m limits and $count rows"))
    pattern = pattern_of(data.A)
    pattern == prepared.pattern || (empty!(solvers); prepared.pattern = pattern)
    workers = clamp(min(team_size(count * 4 * n * (n + m)), count), 1, Threads.nthreads())
    while length(solvers) < workers
        push!(
            solvers,
            QuadraticSolver(
                isempty(solvers) ? FeasibleSet(pattern) : solvers[1].candidate.region.set,
                smoothing,
            ),
        )
    end
    begun, faults = zeros(Bool, workers), fill(SOUND, count)
    return QuadraticBatch(solvers, data, count, errors, narrow, begun, faults)
end

"Call `action(solver, row)` for each row of block `item` once it is loaded, up to the first fault."
function each_row(action::F, batch::QuadraticBatch, item::Int, worker::Int) where {F}
    solver = batch.solvers[worker]
    for row in rows_of(batch, item)
        checkpoint()
        batch.faults[row] = load_row!(solver, batch.data, row, batch.errors, batch.begun[worker])
        batch.begun[worker] || (batch.begun[worker] = true)
        batch.faults[row] == SOUND && action(solver, row)
        batch.faults[row] == SOUND || return nothing
    end
    return nothing
end

block_count(batch::QuadraticBatch) = min(batch.count, 16 * length(batch.begun))
rows_of(batch::QuadraticBatch, item::Int) = portion(batch.count, block_count(batch), item)

"Solve every row. The result is of no use if `batch.faults` then has one."
function solve(batch::QuadraticBatch)
    (; count), (n, m) = batch, size(batch.data.A)
    solution = QuadraticSolution(
        Matrix{Float64}(undef, n, count),
        Matrix{Float64}(undef, n, count),
        (fill(NaN, count) for _ in 1:4)...,
        zeros(Int, count),
        fill(CONVERGED, count),
        Matrix{Float64}(undef, state_height(n, m, batch.solvers[1].constrained.τ), count),
        m,
    )
    with_team(
        team -> parallel(solve_programs!, team, (batch, solution), block_count(batch)),
        length(batch.begun),
    )
    return solution
end

function solve_programs!(
    (batch, solution)::Tuple{QuadraticBatch, QuadraticSolution},
    item::Int,
    worker::Int,
)
    return each_row(batch, item, worker) do solver, row
        scale_row!(solver) || return batch.faults[row] = NOT_CONVEX
        record!(solution, row, solver, solve_row!(solver))
        if batch.narrow && !isnan(solution.y[1, row]) && round_solution!(solver)
            view(solution.y, :, row) .= solver.narrow .* solver.units
        end
    end
end

function record!(solution::QuadraticSolution, row::Int, solver::QuadraticSolver, status::Status)
    (; region, y, λ, values, residual, step, value, iterations) = solver.candidate
    state, n, m = solution.state, size(solution.y, 1), length(λ)
    (; program, units) = solver
    solution.status[row], solution.iterations[row] = status, iterations
    fill!(view(solution.ray, :, row), 0)
    if status == UNBOUNDED
        normalize!(view(solution.ray, :, row) .= view(step, 1:n) .* units)
        solution.objective[row] = -Inf
    end
    found = !(status in (INFEASIBLE, UNBOUNDED, NON_FINITE) || isnan(y[1]))
    found || status == INFEASIBLE || fill!(λ, 0)
    missed = gap = 0.0
    @inbounds @simd for i in 1:m
        value_as_stated = values[i] * region.lengths[i]
        slack = min(program.upper[i] - value_as_stated, value_as_stated - program.lower[i])
        multiplier = state[n + i, row] = λ[i] / region.lengths[i]
        missed = max(missed, -slack)
        gap += ifelse(multiplier == 0, 0.0, abs(multiplier * slack))
    end
    for to in (solution.y, state), j in 1:n
        to[j, row] = found ? y[j] * units[j] : NaN
    end
    if solver.constrained.τ > 0
        copyto!(view(state, :, row), n + m + 1, solver.workspace.saved, m + 1, 2m)
        state[n + 3m + 1, row] = solver.candidate.objective.ridge
    end
    copyto!(state, row * size(state, 1) - n + 1, units, 1, n)
    found || return nothing
    solution.objective[row], solution.primal_residual[row], solution.gap[row] = value,
        abs(missed),
        gap
    solution.dual_residual[row] = maximum(j -> abs(residual[j]) / units[j], 1:n)
    return nothing
end

"A reverse pass. Each row's adjoint goes into `x`, `ν` and `shares`, and then into the `gradients`."
struct QuadraticReversal
    batch::QuadraticBatch
    gradients::QuadraticData
    state::Matrix{Float64}
    dY::Matrix{Float64}
    x::Matrix{Float64}
    ν::Matrix{Float64}
    shares::Matrix{Float64}
end

"Fill the `gradients` that are not empty. A row without a point adds nothing, whatever its `dY`."
function pullback!(
    gradients::QuadraticData,
    batch::QuadraticBatch,
    state::Matrix{Float64},
    dY::Matrix{Float64},
)
    (; count), (n, m) = batch, size(batch.data.A)
    size(state) == (state_height(n, m, batch.solvers[1].constrained.τ), count) ||
        throw(DimensionMismatch("the solution does not belong to these programs"))
    size(dY) == (n, count) || throw(DimensionMismatch("dY must have the shape of y"))
    for name in fieldnames(QuadraticData)
        gradient = getfield(gradients, name)
        isempty(gradient) ||
            size(gradient) == size(getfield(batch.data, name)) ||
            throw(DimensionMismatch("the gradient of $name must have its shape"))
    end
    job = QuadraticReversal(
        batch,
        gradients,
        state,
        dY,
        (Matrix{Float64}(undef, height, count) for height in (n, m, m))...
    )
    with_team(length(batch.begun)) do team
        parallel(reverse_programs!, team, job, block_count(batch))
        parallel(sum_gradients!, team, job, length(batch.begun))
    end
    return gradients
end

function reverse_programs!(job::QuadraticReversal, item::Int, worker::Int)
    (; batch, state, dY) = job
    shared = size(batch.data.P, 3) == size(batch.data.A, 3) == 1
    foreach(array -> fill!(view(array, :, rows_of(batch, item)), 0), (job.x, job.ν, job.shares))
    return each_row(batch, item, worker) do solver, row
        (isnan(state[1, row]) || iszero(view(dY, :, row))) && return nothing
        reverse_row!(solver, view(state, :, row), view(dY, :, row), shared)
        view(job.x, :, row) .= view(solver.candidate.step, axes(dY, 1)) .* solver.units
        @inbounds for (i, length) in enumerate(solver.candidate.region.lengths)
            job.ν[i, row], job.shares[i, row] = solver.ν[i] / length, upper_share(solver, i)
        end
    end
end

"""
    dP = (x y' + y x') / 2,    dq = x,    dA = λ x' + ν y',    d(limit) = -ν

Each part takes some rows of a batched array, and some entries of a shared one, which is therefore
summed in the order of the rows.
"""
function sum_gradients!(job::QuadraticReversal, part::Int, ::Int)
    (; gradients, state, x, ν, shares), (; count, begun) = job, job.batch
    n = size(x, 1)
    function each_term(add!::F, gradient::Array{Float64, N}) where {F, N}
        isempty(gradient) && return nothing
        lines, parts = size(gradient, N - 1), length(begun)
        shared = size(gradient, N) == 1
        own = shared ? portion(lines, parts, part) : 1:lines
        for row in (shared ? (1:count) : portion(count, parts, part))
            checkpoint(length(gradient) ÷ size(gradient, N))
            slot = shared ? 1 : row
            (row == 1 || !shared) &&
                fill!(view(gradient, ntuple(Returns(:), Val(N - 2))..., own, slot), 0)
            isnan(state[1, row]) || add!(gradient, own, slot, row)
        end
    end
    function add_pair!(gradient, i::Int, slot::Int, row::Int, of_x::Float64, of_y::Float64)
        of_x == of_y == 0 && return nothing
        @inbounds @simd ivdep for j in 1:n
            gradient[j, i, slot] += of_x * x[j, row] + of_y * state[j, row]
        end
    end
    each_term(gradients.P) do dP, own, slot, row
        foreach(i -> add_pair!(dP, i, slot, row, state[i, row] / 2, x[i, row] / 2), own)
    end
    each_term(gradients.A) do dA, own, slot, row
        foreach(i -> add_pair!(dA, i, slot, row, state[n + i, row], ν[i, row]), own)
    end
    each_term((dq, own, slot, row) -> @views(dq[own, slot] .+= x[own, row]), gradients.q)
    each_term(gradients.lower) do d, own, slot, row
        @views d[own, slot] .-= (1 .- shares[own, row]) .* ν[own, row]
    end
    each_term(gradients.upper) do d, own, slot, row
        @views d[own, slot] .-= shares[own, row] .* ν[own, row]
    end
    return nothing
end
