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

"""
Adam's averages of `B` are the panels `first` and `second`, unless it is `lazy` and works in place.
"""
mutable struct Learner{T}
    const layer::Layer{T}
    const front::Affine{T}
    const state::LayerState{T}
    const loss::Loss{T}
    const averaged::Vector{Averaged{T}}
    const first::Panels{T}
    const second::Panels{T}
    const lazy::Union{Nothing, LazyAdam{T}}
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
    m, v = first[:B]::Matrix{T}, second[:B]::Matrix{T}
    thin = is_thin(front.batch.source, capacity(layer))
    thin || ((front.weights.panels, front.weights.packed) = (pack(params[:B]::Matrix{T}), true))
    return Learner{T}(
        layer,
        front,
        state,
        loss,
        averaged,
        thin ? Matrix{T}[] : pack(m),
        thin ? Matrix{T}[] : pack(v),
        thin ? LazyAdam(front, m, v, state.input_scales) : nothing,
        zeros(T, capacity(layer)),
        zeros(Bool, capacity(layer)),
        AdamStep{T}(0, 1),
    )
end

function write_back!(learner::Learner{T}) where {T}
    (; layer, state, lazy) = learner
    lazy === nothing || with_team(team -> catch_up!(lazy, team), LAZY_PARTS)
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
    end_chunk!(layer, chunk)
    return remember_starts!(layer, chunk)
end

"The last layer reverses each row right after solving it, while its factor and `exp`s are at hand."
function learn_rows!(solver::Solver{T}, learner::Learner{T}, chunk::Int) where {T}
    (; layer, loss) = learner
    b = layer.workspaces[chunk].parameters[:b]
    for group in slot_groups(layer, solver, chunk)
        solve_group!(solver, layer, b.value, chunk, group)
        for (k, slot) in enumerate(group)
            (; y, dy, dz), row = last(member(solver, layer.workspaces[chunk], k)), layer.rows[slot]
            fill!(dy, 0)
            learner.losses[slot] = has_no_point(layer.outcomes[slot]) ? 0 : score!(dy, loss, y, row)
            learner.correct[slot] = is_correct(loss, y, row)
            dy .*= loss_share(learner, slot)
            fill!(dz, 0)
        end
        adjoint_together!(solver, length(group), true)
        for (k, slot) in enumerate(group)
            own, workspace = member(solver, layer.workspaces[chunk], k)
            solved = learn_row!(own, learner, workspace, slot, loss_share(learner, slot))
            store_cotangent!(layer, workspace.dz, b.gradient, slot, solved)
        end
    end
    return nothing
end

function loss_share(learner::Learner, slot::Int)
    rows = learner.layer.rows
    return weight(learner.loss, rows[slot]) / length(rows)
end

"""
Add `share` of the gradient of the loss of the row just solved, which `dy` already holds for its
outputs. Returns whether that succeeded.
"""
function learn_row!(solver::Solver{T}, ::Learner{T}, workspace::Workspace{T}, ::Int, ::T) where {T}
    return adjoint!(solver, workspace, true)
end

"The items of work in an update of `B`."
weight_parts(learner::Learner) = learner.lazy === nothing ? panel_items(learner.front) : LAZY_PARTS

function update!(learner::Learner, team::Team)
    parallel(update_item!, team, learner, weight_parts(learner), length(learner.averaged))
    learner.lazy === nothing || miss!(learner.lazy, learner.step)
    return nothing
end

function update_item!(learner::Learner{T}, item::Int, worker::Int) where {T}
    (; layer, step, lazy), other = learner, item - weight_parts(learner)
    other > 0 ||
        return lazy === nothing ?
            update_panel!(learner, item, worker) :
            update_part!(lazy, item, step)
    (; name, first, second, decays, positive) = learner.averaged[other]
    value, gradient = layer.workspaces[1].parameters[name].value, collect_gradient!(layer, name)
    positive && return positive_adam_step!(value, gradient, first, second, step)
    return adam_step!(value, gradient, first, second, step, decays ? step.shrink : one(T))
end

"Adam on a piece of a panel of `B`. Its gradient is used column by column and never stored."
function update_panel!(learner::Learner{T}, item::Int, worker::Int) where {T}
    (; front, step) = learner
    index, features = panel_piece(front, item, front.batch.features)
    B, first, second = front.weights.panels[index], learner.first[index], learner.second[index]
    scales = learner.state.input_scales
    @raw B first second scales each_gradient(front, index, worker, features) do k, g
        i = panel_lanes(T)
        scaled = AdamStep{T}(step.rate * scales[k], step.ε, step.shrink)
        change, first[i, k], second[i, k] = adam(scaled, g, first[i, k], second[i, k])
        B[i, k] = B[i, k] * step.shrink - change
    end
    return nothing
end
