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

const BLOCK_ROWS = 256

function as_params(::Type{T}, params) where {T}
    @nospecialize params
    converted = Params{T}()
    for (name, array) in pairs(params)
        converted[Symbol(name)] = convert(Array{T}, array)
    end
    return converted
end

"""
    solve(program, params, X; tol, max_iter, y0) -> Solution

Minimise the program for each column of `X`. `params` maps names to arrays. `y0` is a matrix of
starting points or an earlier `Solution`. With `keep = false` the result cannot go to `backward`.
"""
function solve(
    program::Program,
    params,
    X::Inputs{T};
    tol::Real = default_tolerance(T),
    max_iter::Int = DEFAULT_MAX_ITER,
    y0 = nothing,
    keep::Bool = true,
) where {T <: Float}
    @nospecialize program params y0
    rows, limits, arrays = size(X, 2), Limits{T}(tol, max_iter), as_params(T, params)
    # A few rows do not repay packing `B`, and one thread is enough for little work.
    panels = rows < 8 ? Matrix{T}[] : pack(arrays[:B]::Matrix{T})
    work = rows * row_work(arrays[:B]::Matrix{T}, variables(program, arrays)::Int)
    workers = clamp(min(team_size(work ÷ 5), rows), 1, Threads.nthreads())
    capacity, sparse = clamp(cld(rows, workers), 1, BLOCK_ROWS), rows < 8 || mostly_zero(X)
    layers = Layer{T}[
        Layer(program, arrays, X, capacity, limits; panels, sparse, reversible = false)
        for _ in 1:workers
    ]
    if y0 !== nothing
        starts = starting_points(T, y0, length(layers[1].workspaces[1].y))
        size(starts, 2) == rows ||
            throw(DimensionMismatch("y0 must have one start for each sample"))
        foreach(layer -> layer.starts = starts, layers)
    end
    job = Solving(layers, rows, keep)
    with_team(team -> parallel(solve_block!, team, job, cld(rows, capacity)), workers)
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

blocks(rows::Int, size::Int) = (first:min(first + size - 1, rows) for first in 1:size:rows)

"Each thread has a layer of its own, and takes a block of rows from input to solution."
mutable struct Solving{T}
    const layers::Vector{Layer{T}}
    const solution::Solution{T}
end

function Solving(layers::Vector{Layer{T}}, rows::Int, keep::Bool) where {T}
    y = Matrix{T}(undef, layers[1].outputs, rows)
    states = Matrix{T}(undef, keep * size(layers[1].states, 1), rows)
    status = fill(CONVERGED, rows)
    return Solving(
        layers,
        Solution{T}(y, zeros(T, rows), zeros(Int, rows), status, zeros(T, rows), [states]),
    )
end

function solve_block!(job::Solving, block::Int, worker::Int)
    layer, solution = job.layers[worker], job.solution
    states, capacity = solution.states[1], length(layer.outcomes)
    before, height = (block - 1) * capacity, size(states, 1)
    select!(layer.batch, (before + 1):min(before + capacity, size(states, 2)))
    gather_chunk!(layer, 1, worker)
    isempty(layer.panels) && multiply_unpacked!(layer.Z, layer.B, layer.batch)
    for (index, panel) in enumerate(layer.panels)
        multiply_panel!(layer.Z, panel, index, layer.batch)
    end
    solve_chunk!(layer, 1, worker)
    copyto!(states, before * height + 1, layer.states, 1, length(layer.rows) * height)
    for (slot, row) in enumerate(layer.rows)
        (; objective, iterations, status, error_bound) = layer.outcomes[slot]
        solution.objective[row], solution.iterations[row] = objective, iterations
        solution.status[row], solution.error_bound[row] = status, error_bound
        for j in 1:layer.outputs
            solution.y[j, row] = layer.states[j, slot]
        end
    end
    return nothing
end

"""
    backward(program, params, X, solution, dY) -> (grads, dX)

Pull the cotangent `dY` of `solution.y` back to the parameters, summed over samples, and to `X`.
It warns of samples that did not converge or whose reverse pass failed.
"""
function backward(
    program::Program,
    params,
    X::Inputs{T},
    solution::Solution{T},
    dY::AbstractMatrix,
) where {T}
    grads, dX, failed = reverse_pass(program, params, X, solution.states, convert(Matrix{T}, dY))
    doubtful = count(failed .| .!converged(solution))
    doubtful == 0 ||
        @warn "The gradients of $doubtful samples may be wrong: their solves did not converge."
    return shaped_like(params, grads), dX
end

shaped_like(params::NamedTuple, grads::Dict) = NamedTuple{keys(params)}(map(
    name -> grads[name],
    keys(params),
))
shaped_like(params::AbstractDict, grads::Dict) = Dict(
    name => grads[Symbol(name)]
    for name in keys(params)
)

"""
    reverse_pass(program, params, X, states, dY) -> (grads, dX, failed)

`backward` without the warning. A sample whose state or reverse pass is not finite adds nothing to
the gradients, and is marked in `failed`, as is one whose linear system was not solved.
"""
function reverse_pass(
    program::Program,
    params,
    X::Inputs{T},
    states::Vector{Matrix{T}},
    dY::Matrix{T},
) where {T}
    @nospecialize program params
    arrays, state, rows = as_params(T, params), only(states), size(X, 2)
    usable = collect(1:rows)
    while true
        layer = Layer(
            program,
            arrays,
            X,
            clamp(rows, 1, BLOCK_ROWS),
            Limits{T}(0, 0);
            reversible = true,
        )
        size(state) == (size(layer.states, 1), rows) ||
            throw(DimensionMismatch("the solution does not belong to this program and X"))
        size(dY) == (layer.outputs, rows) || throw(DimensionMismatch("dY must have the shape of y"))
        dB, dX, reversals = reverse_blocks!(layer, usable, state, dY)
        # An overflow has spoilt the sums, so they are made again without its row.
        count = length(usable)
        length(filter!(row -> reversals[row] != OVERFLOWED, usable)) == count || continue
        grads = Params{T}(:B => dB)
        for name in keys(layer.workspaces[1].parameters)
            grads[name] = unpad!(similar(arrays[name]), collect_gradient!(layer, name))
        end
        return grads, dX, Bool[reversal in (INEXACT, OVERFLOWED) for reversal in reversals]
    end
end

mutable struct PanelSums{T}
    const layer::Layer{T}
    const panels::Panels{T}
end

function add_panel!(sums::PanelSums{T}, index::Int, worker::Int) where {T}
    (; V, batch, scratch) = sums.layer
    panel = sums.panels[index]
    checkpoint(length(panel))
    return each_gradient((k, g) -> panel[panel_lanes(T), k] += g, V, index, batch, scratch[worker])
end

function reverse_blocks!(
    layer::Layer{T},
    rows::Vector{Int},
    states::Matrix{T},
    dY::Matrix{T},
) where {T}
    features, capacity = layer.batch.features, length(layer.outcomes)
    layer.starts, layer.dY, layer.dX = states,
        zeros(T, layer.outputs, capacity),
        zeros(T, features, capacity)
    sums = PanelSums(layer, map(zero, layer.panels))
    dX, reversals = zeros(T, features, size(dY, 2)), fill(OVERFLOWED, size(dY, 2))
    with_team(team_size(batch_work(layer))) do team
        for block in blocks(length(rows), BLOCK_ROWS)
            select!(layer.batch, view(rows, block))
            for (slot, row) in enumerate(layer.rows)
                copyto!(
                    layer.dY,
                    (slot - 1) * layer.outputs + 1,
                    dY,
                    (row - 1) * layer.outputs + 1,
                    layer.outputs,
                )
            end
            map_inputs!(layer, team)
            parallel(reverse_chunk!, team, layer, chunks(layer))
            parallel(add_panel!, team, sums, length(layer.panels))
            for (slot, row) in enumerate(layer.rows)
                copyto!(dX, (row - 1) * features + 1, layer.dX, (slot - 1) * features + 1, features)
                reversals[row] = layer.reversals[slot]
            end
        end
    end
    return unpack!(similar(layer.B), sums.panels), dX, reversals
end
