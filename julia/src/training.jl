# Algorithm 4 of the thesis, with minibatches and Adam, for any program or stack.

"""
What a layer carries from one call of `train!` to the next, all updated in place: its parameters,
Adam's two averages, and the last solution of each row (or an empty matrix, to start from zero).
Column `k` of `B` learns `input_scales[k]` times as fast as the rest.
"""
struct LayerState{T}
    params::Params{T}
    first::Params{T}
    second::Params{T}
    starts::Matrix{T}
    input_scales::Vector{T}
end

"A parameter other than `B`, with Adam's averages."
struct Averaged{T}
    name::Symbol
    first::Matrix{T}
    second::Matrix{T}
    decays::Bool
    positive::Bool
end

mutable struct Learner{T}
    const layer::Layer{T}
    const state::LayerState{T}
    const loss::Loss{T}
    const averaged::Vector{Averaged{T}}
    const first::Panels{T}
    const second::Panels{T}
    const losses::Vector{T}
    const correct::Vector{Bool}
    step::AdamStep{T}
end

function Learner(layer::Layer{T}, state::LayerState{T}, loss::Loss{T}) where {T}
    (; params, first, second) = state
    all(((name, array),) -> size(first[name]) == size(second[name]) == size(array), params) &&
        length(state.input_scales) == size(layer.B, 2) &&
        size(state.starts, 1) <= length(layer.workspaces[1].y) ||
        throw(DimensionMismatch("the training state does not fit the parameters"))
    averaged = Averaged{T}[
        Averaged{T}(
            name,
            pad(first[name]),
            pad(second[name]),
            ndims(array) == 2,
            is_positive(layer.program, name),
        )
        for (name, array) in params
        if name !== :B
    ]
    capacity = length(layer.outcomes)
    return Learner{T}(
        layer,
        state,
        loss,
        averaged,
        pack(first[:B]::Matrix{T}),
        pack(second[:B]::Matrix{T}),
        zeros(T, capacity),
        zeros(Bool, capacity),
        AdamStep{T}(0, 1),
    )
end

function write_back!(learner::Learner{T}) where {T}
    (; layer, state) = learner
    unpack!(layer.B, layer.panels)
    unpack!(state.first[:B]::Matrix{T}, learner.first)
    unpack!(state.second[:B]::Matrix{T}, learner.second)
    for (; name, first, second) in learner.averaged
        unpad!(state.params[name], layer.workspaces[1].parameters[name].value)
        unpad!(state.first[name], first)
        unpad!(state.second[name], second)
    end
    return nothing
end

Base.@kwdef struct TrainingOptions
    batch_size::Int
    tol::Float64
    weight_decay::Float64 = 0.0
    dropout::Float64 = 0.0
    seed::Int = 0
    seconds::Float64 = Inf
end

"Positions in the vector `tally` of `train!`. Loss and correct rows are weighted."
@enum Tally STEPS = 1 BATCHES WEIGHT LOSS CORRECT ITERATIONS UNCONVERGED FLAT_ROWS

"""
    train!(programs, states, X, loss, order, rates, tally, options) -> finite

Go on with an epoch over the rows `order`, whose batch `i` has the learning rate `rates[i]`. The
call returns at the epoch's end or after `options.seconds`, and adds its progress to `tally`. It
returns `false`, with the parameters of the last good step, if a gradient is not finite.
"""
function train!(
    programs::Vector{Program},
    states::Vector{LayerState{T}},
    X::Inputs{T},
    loss::Loss{T},
    order::Vector{Int},
    rates::Vector{Float64},
    tally::Vector{Float64},
    options::TrainingOptions,
) where {T}
    began, size = time(), min(options.batch_size, length(order))
    learners = chain(programs, states, X, loss, size, Limits{T}(options.tol, DEFAULT_MAX_ITER))
    learners[1].layer.batch.dropout = options.dropout
    # Packing a large model takes a while, and must stay a small share of the call.
    deadline = time() + max(options.seconds, min(10 * (time() - began), 2 * options.seconds))
    workers = team_size(sum(learner -> batch_work(learner.layer), learners))
    # No update has a checkpoint, so an interrupt leaves the parameters of a finished step.
    try
        return with_team(workers) do team
            return take_steps!(learners, team, order, rates, tally, options, deadline)
        end::Bool
    finally
        foreach(write_back!, learners)
    end
end

function take_steps!(
    learners::Vector{Learner{T}},
    team,
    order,
    rates,
    tally,
    options,
    deadline,
) where {T}
    size = length(learners[1].losses)
    for batch in (Int(tally[Int(BATCHES)]) + 1):cld(length(order), size)
        step = Int(tally[Int(STEPS)]) + 1
        rows = view(order, ((batch - 1) * size + 1):min(batch * size, length(order)))
        learners[1].layer.batch.key = mix(options.seed % UInt64, step)
        find_gradients!(learners, rows, team) || return false
        for learner in learners
            learner.step = AdamStep{T}(rates[batch], step; decay = options.weight_decay)
            update!(learner, team)
        end
        record!(tally, learners)
        time() > deadline && break
    end
    return true
end

"A learner for each layer, each reading the outputs of the one before."
function chain(
    programs,
    states::Vector{LayerState{T}},
    X::Inputs{T},
    loss::Loss{T},
    capacity::Int,
    limits,
) where {T}
    learners = Learner{T}[]
    for (program, state) in zip(programs, states)
        if isempty(learners)
            layer = Layer(program, state.params, X, capacity, limits; reversible = true)
        else
            below = last(learners).layer
            features = below.outputs
            layer = Layer(
                program,
                state.params,
                below.states,
                capacity,
                limits;
                features,
                sparse = false,
                reversible = true,
            )
            layer.rows = below.rows
            layer.dX = below.dY = zeros(T, features, capacity)
        end
        layer.starts = state.starts
        push!(learners, Learner(layer, state, loss))
    end
    return learners
end

function find_gradients!(learners::Vector{Learner{T}}, rows, team::Team) where {T}
    for (depth, learner) in enumerate(learners)
        layer = learner.layer
        depth == 1 ? select!(layer.batch, rows) : select!(layer.batch, 1:length(rows))
        map_inputs!(layer, team)
        parallel(
            depth == length(learners) ? learn_chunk! : advance_chunk!,
            team,
            learner,
            chunks(layer),
        )
    end
    for depth in (length(learners) - 1):-1:1
        layer = learners[depth].layer
        parallel(reverse_chunk!, team, layer, chunks(layer))
    end
    finite(learner) = all(eachindex(rows)) do slot
        learner.layer.outcomes[slot].status != NON_FINITE &&
            learner.layer.reversals[slot] != OVERFLOWED
    end
    return all(finite, learners) && all(isfinite, view(last(learners).losses, eachindex(rows)))
end

function begin_chunk!(layer::Layer, chunk::Int)
    foreach(parameter -> fill!(parameter.gradient, 0), values(layer.workspaces[chunk].parameters))
    return refresh!(layer.solvers[chunk])
end

function remember_starts!(layer::Layer, chunk::Int)
    for slot in slots(layer, chunk), j in axes(layer.starts, 1)
        layer.starts[j, layer.rows[slot]] = layer.states[j, slot]
    end
    return nothing
end

function advance_chunk!(learner::Learner, chunk::Int, worker::Int)
    begin_chunk!(learner.layer, chunk)
    solve_chunk!(learner.layer, chunk, worker)
    return remember_starts!(learner.layer, chunk)
end

function learn_chunk!(learner::Learner, chunk::Int, ::Int)
    layer = learner.layer
    begin_chunk!(layer, chunk)
    learn_rows!(layer.solvers[chunk], learner, chunk)
    multiply_transposed!(layer.dX, layer.panels, layer.V, slots(layer, chunk))
    return remember_starts!(layer, chunk)
end

"The last layer reverses each row right after solving it, while its factor and `exp`s are at hand."
function learn_rows!(solver::Solver{T}, learner::Learner{T}, chunk::Int) where {T}
    (; layer, loss) = learner
    workspace = layer.workspaces[chunk]
    (; y, dy, dz) = workspace
    b = workspace.parameters[:b]
    for slot in slots(layer, chunk)
        row = layer.rows[slot]
        load_row!(workspace, layer, b.value, slot, size(layer.starts, 1))
        layer.outcomes[slot] = minimise!(solver, workspace, layer.limits)
        store_state!(layer, workspace, slot)
        learner.losses[slot] = score!(fill!(dy, 0), loss, y, row)
        learner.correct[slot] = is_correct(loss, y, row)
        fill!(dz, 0)
        solved = learn_row!(
            solver,
            learner,
            workspace,
            slot,
            weight(loss, row) / length(layer.rows),
        )
        store_cotangent!(layer, dz, b.gradient, slot, solved)
    end
    return nothing
end

"Add `share` of the gradient of the loss of the row just solved. Returns whether that succeeded."
function learn_row!(
    solver::Solver{T},
    ::Learner{T},
    workspace::Workspace{T},
    ::Int,
    share::T,
) where {T}
    workspace.dy .*= share
    return adjoint!(solver, workspace, true)
end

function update!(learner::Learner, team::Team)
    return parallel(update_item!, team, learner, length(learner.averaged) + length(learner.first))
end

function update_item!(learner::Learner{T}, item::Int, worker::Int) where {T}
    (; layer, step) = learner
    item > length(learner.averaged) &&
        return update_panel!(learner, item - length(learner.averaged), worker)
    (; name, first, second, decays, positive) = learner.averaged[item]
    value, gradient = layer.workspaces[1].parameters[name].value, collect_gradient!(layer, name)
    positive && return positive_adam_step!(value, gradient, first, second, step)
    return adam_step!(value, gradient, first, second, step, decays ? step.shrink : one(T))
end

"Adam on one panel of `B`. Its gradient is used column by column and never stored."
function update_panel!(learner::Learner{T}, index::Int, worker::Int) where {T}
    (; layer, step) = learner
    B, first, second = layer.panels[index], learner.first[index], learner.second[index]
    scales = learner.state.input_scales
    each_gradient(layer.V, index, layer.batch, layer.scratch[worker]) do k, g
        i = Lanes{panel_height(T)}((k - 1) * panel_height(T) + 1)
        scaled = AdamStep{T}(step.rate * @inbounds(scales[k]), step.ε, step.shrink)
        change, first[i], second[i] = adam(scaled, g, first[i], second[i])
        B[i] = B[i] * step.shrink - change
    end
    return nothing
end

function record!(tally::Vector{Float64}, learners::Vector{<:Learner})
    (; layer, loss, losses, correct) = last(learners)
    for (slot, row) in enumerate(layer.rows)
        iterations, doubtful, flat = 0, false, false
        for learner in learners
            outcome, reversal = learner.layer.outcomes[slot], learner.layer.reversals[slot]
            iterations += outcome.iterations
            doubtful |= !is_converged(outcome.status) || reversal == INEXACT
            flat |= reversal == FLAT && losses[slot] > 0
        end
        count_row!(
            tally,
            weight(loss, row),
            losses[slot],
            correct[slot],
            iterations,
            doubtful,
            flat,
        )
    end
    return count_batch!(tally)
end

function count_row!(
    tally::Vector{Float64},
    mass::Real,
    loss::Real,
    correct::Bool,
    iterations::Int,
    doubtful::Bool,
    flat::Bool,
)
    tally[Int(WEIGHT)] += mass
    tally[Int(LOSS)] += mass * loss
    tally[Int(CORRECT)] += mass * correct
    tally[Int(ITERATIONS)] += iterations
    tally[Int(UNCONVERGED)] += doubtful
    tally[Int(FLAT_ROWS)] += flat
    return nothing
end

function count_batch!(tally::Vector{Float64})
    tally[Int(STEPS)] += 1
    tally[Int(BATCHES)] += 1
    return nothing
end
