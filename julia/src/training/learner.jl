# A layer in training, with its front end fused in: no gradient of `B` is ever stored.

"""
What a layer carries from one call of `train!` to the next, all updated in place: its parameters,
Adam's two averages, and the last solution of each row (or an empty matrix, to start from zero).
Column `k` of `B` learns `input_scales[k]` times as fast as the rest. The `limits` are only read.
"""
struct LayerState{T}
    params::Params{T}
    first::Params{T}
    second::Params{T}
    starts::Matrix{T}
    input_scales::Vector{T}
    limits::RowLimits
end

function LayerState{T}(params, first, second, starts, input_scales) where {T}
    return LayerState{T}(params, first, second, starts, input_scales, RowLimits())
end

function LayerState(params::Params{T}, first, second, starts, input_scales) where {T}
    return LayerState{T}(params, first, second, starts, input_scales)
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
    const front::Affine{T}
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
    (; params, first, second), front = state, layer.front::Affine{T}
    all(((name, array),) -> size(first[name]) == size(second[name]) == size(array), params) &&
        length(state.input_scales) == front.batch.features &&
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
    front.weights.panels, front.weights.packed = pack(params[:B]::Matrix{T}), true
    return Learner{T}(
        layer,
        front,
        state,
        loss,
        averaged,
        pack(first[:B]::Matrix{T}),
        pack(second[:B]::Matrix{T}),
        zeros(T, capacity(layer)),
        zeros(Bool, capacity(layer)),
        AdamStep{T}(0, 1),
    )
end

function write_back!(learner::Learner{T}) where {T}
    (; layer, state) = learner
    unpack!(state.params[:B]::Matrix{T}, learner.front.weights.panels)
    unpack!(state.first[:B]::Matrix{T}, learner.first)
    unpack!(state.second[:B]::Matrix{T}, learner.second)
    for (; name, first, second) in learner.averaged
        unpad!(state.params[name], layer.workspaces[1].parameters[name].value)
        unpad!(state.first[name], first)
        unpad!(state.second[name], second)
    end
    return nothing
end

function begin_chunk!(layer::Layer, chunk::Int)
    clear_gradients!(layer.workspaces[chunk])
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
    pull_inputs!(learner.front, slots(layer, chunk))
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
        load_row!(workspace, layer, b.value, chunk, slot, size(layer.starts, 1))
        layer.outcomes[slot] = minimise!(solver, workspace, layer.limits)
        store_state!(layer, workspace, slot)
        fill!(dy, 0)
        learner.losses[slot] = has_no_point(layer.outcomes[slot]) ? 0 : score!(dy, loss, y, row)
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
    (; front, step) = learner
    B, first, second = front.weights.panels[index], learner.first[index], learner.second[index]
    scales = learner.state.input_scales
    each_gradient(front, index, worker) do k, g
        i = Lanes{panel_height(T)}((k - 1) * panel_height(T) + 1)
        scaled = AdamStep{T}(step.rate * @inbounds(scales[k]), step.ε, step.shrink)
        change, first[i], second[i] = adam(scaled, g, first[i], second[i])
        B[i] = B[i] * step.shrink - change
    end
    return nothing
end
