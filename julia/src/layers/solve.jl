"""
The result of `solve`, with one column or entry for each sample. `states` has one matrix for each
layer, which holds all its variables and then what `backward` needs.
"""
struct Solution{T}
    y::Matrix{T}
    objective::Vector{T}
    iterations::Vector{Int}
    status::Vector{Status}
    error_bound::Vector{T}
    states::Vector{Matrix{T}}
end

"Whether each sample converged."
converged(solution::Solution) = is_converged.(solution.status)

"""
    multipliers(program, solution) -> Matrix

The multiplier `λ` of each constraint for each sample, with `∇f + A'λ = 0`. For an `INFEASIBLE`
sample they are weights under which the constraints in conflict cancel.
"""
multipliers(::Program, solution::Solution) = similar(solution.y, 0, size(solution.y, 2))

function multipliers(program::Constrained, solution::Solution)
    before = size(solution.y, 1) + invokelatest(hidden, program)::Int
    state = last(solution.states)
    return state[(before + 1):min(before + length(program.set.lower), end), :]
end

"A call's samples go through a layer in runs of at most this many."
const SAMPLES_PER_BLOCK = 256

"""
Whether a solution keeps the state that a reverse pass needs, or the matrix to keep it in. That may
have no rows, or further ones for each sample's `B x`, which the reverse pass then need not compute.
"""
const Keep{T} = Union{Bool, Matrix{T}}

"""
    solve(program, params, X; tol, max_iter, y0) -> Solution
    solve(prepared, samples; tol, max_iter, y0) -> Solution

Minimise the program for each column of `X`. `params` maps names to arrays. `y0` is a matrix of
starting points or an earlier `Solution`. With `keep = false` the result cannot go to `backward`.

`samples` names arrays whose last axis runs over the samples: `x` or `z`, and any parameter that
`prepare` was not given. The terms' offsets are `B x + b` or `z + b`, where `b` may be absent. For
a `Constrained` program, `samples` may also have `lower`, `upper` and `coefficients`.
"""
function solve(program::Program, params, X::Inputs{T}; options...) where {T <: Float}
    @nospecialize program params
    return solve(program, params, Samples(X); options...)
end

function solve(program::Program, params, samples::Samples{T}; options...) where {T}
    @nospecialize program params
    return solve(invokelatest(prepare, program, params, T)::Prepared{T}, samples; options...)
end

function solve(
    prepared::Prepared{T},
    samples;
    tol::Real = default_tolerance(T),
    max_iter::Int = DEFAULT_MAX_ITER,
    y0 = nothing,
    keep::Bool = true,
) where {T}
    @nospecialize y0
    data = samples isa Samples ? samples : Samples{T}(samples)
    stopping = Stopping{T}(tol, max_iter)
    return invokelatest(solve_samples, prepared, data, stopping, y0, keep)::Solution{T}
end

function solve_samples(prepared::PreparedProgram{T}, samples::Samples, stopping, y0, keep) where {T}
    @nospecialize y0 keep
    (; count, x) = samples
    inputs, n, terms = dimensions(prepared, samples)
    starts = y0 === nothing ?
        zeros(T, 0, count) :
        invokelatest(starting_points, T, y0, n)::Matrix{T}
    size(starts, 2) == count || throw(DimensionMismatch("y0 must have one start for each sample"))
    # A few samples do not repay packing `B`, and one thread is enough for little work.
    packs = x !== nothing && !(count < 8 && prepared.shared.B isa Matrix)
    work = count * sample_work(T, inputs, n, terms)
    workers = clamp(min(pool_size(work ÷ 5), count), 1, Threads.nthreads())
    capacity = clamp(cld(count, workers), 1, SAMPLES_PER_BLOCK)
    layers = layers!(prepared, samples, workers, capacity, !packs || mostly_zero(x), false)
    for layer in layers
        layer.stopping = stopping
        layer.starts = starts
    end
    job = Solving(layers, count, keep::Keep{T})
    blocks = cld(count, capacity)
    with_pool(workers) do pool
        if packs && blocks <= workers
            # Each panel is needed once, so it goes from `B` to its product within a core's cache.
            parallel(begin_block!, pool, job, blocks)
            parallel(stream_panel!, pool, job, panel_count((prepared.weights::InputWeights{T}).B))
            parallel(finish_block!, pool, job, blocks)
        else
            packs && pack!(prepared.weights::InputWeights{T}, pool)
            parallel(solve_block!, pool, job, blocks)
        end
    end
    return job.solution
end

function starting_points(::Type{T}, y0::AbstractMatrix, n::Int) where {T}
    size(y0, 1) <= n || throw(DimensionMismatch("y0 has more than $n variables"))
    return convert(Matrix{T}, y0)
end

function starting_points(::Type{T}, y0::Solution, n::Int) where {T}
    state = only(y0.states)
    size(state, 1) >= n || throw(DimensionMismatch("y0 is the solution of another program"))
    return convert(Matrix{T}, state[1:n, :])
end

"Each thread has a layer of its own, and takes a block of samples from input to solution."
mutable struct Solving{T}
    const layers::Vector{Layer{T}}
    const solution::Solution{T}
end

function Solving(layers::Vector{Layer{T}}, count::Int, keep::Keep{T}) where {T}
    layer = layers[1]
    height = size(layer.states, 1)
    states = keep isa Bool ? Matrix{T}(undef, keep * height, count) : keep
    size(states, 1) in (0, height, height + terms(layer)) && size(states, 2) == count ||
        throw(DimensionMismatch("a sample's state has $height entries, not $(size(states, 1))"))
    y = Matrix{T}(undef, layer.outputs, count)
    status = fill(CONVERGED, count)
    solution = Solution{T}(y, zeros(T, count), zeros(Int, count), status, zeros(T, count), [states])
    return Solving(layers, solution)
end

function solve_block!(job::Solving, block::Int, worker::Int)
    layer = job.layers[worker]
    gather_block!(layer, block)
    front = layer.front
    front === nothing || multiply!(front)
    return finish_block!(job, worker, worker)
end

function gather_block!(layer::Layer, block::Int)
    before = (block - 1) * capacity(layer)
    select!(layer, (before + 1):min(before + capacity(layer), layer.data.count))
    return gather_chunk!(layer, 1, 1)
end

begin_block!(job::Solving, block::Int, ::Int) = gather_block!(job.layers[block], block)

"Panel `index` of `B x`, for the blocks of all the layers."
function stream_panel!(job::Solving{T}, index::Int, worker::Int) where {T}
    own = job.layers[worker].front::Affine{T}
    panel = spare_panel!(own.weights, worker)
    pack_panel!(panel, own.weights, index)
    for layer in view(job.layers, 1:cld(job.layers[1].data.count, capacity(job.layers[1])))
        multiply_panel!(layer.Z, panel, index, (layer.front::Affine{T}).batch)
    end
    return nothing
end

"Solve the block of layer number `index`, whose offsets are ready, and copy out the results."
function finish_block!(job::Solving, index::Int, worker::Int)
    layer, solution = job.layers[index], job.solution
    solve_chunk!(layer, 1, worker)
    states = solution.states[1]
    height = size(states, 1)
    own = min(height, size(layer.states, 1))
    for (slot, sample) in enumerate(layer.samples)
        outcome = layer.outcomes[slot]
        solution.objective[sample] = outcome.objective
        solution.iterations[sample] = outcome.iterations
        solution.status[sample] = outcome.status
        solution.error_bound[sample] = outcome.error_bound
        copy_columns!(solution.y, sample, layer.states, slot, layer.outputs)
        copy_columns!(states, sample, layer.states, slot, own)
        offsets = (slot - 1) * size(layer.Z, 1) + 1
        copyto!(states, (sample - 1) * height + own + 1, layer.Z, offsets, height - own)
    end
    return nothing
end
