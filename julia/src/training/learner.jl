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
The two ways to train `B`. They are mutable, so that a step can pass one on without allocating.
Each defines:

- `multiply!(optimiser, team)`: make `Z = B X` for the gathered batch.
- `update_part!(optimiser, part, step, worker)`: take one of the `part_count` parts of a step.
- `end_step!(optimiser, step, batch, team)`: return whether a call may end after this batch.
- `write_back!(optimiser, first, second)`: bring `B` and these averages up to date.
"""
const InputOptimiser{T} = Union{PanelAdam{T}, LazyAdam{T}}

mutable struct Learner{T}
    const layer::Layer{T}
    const front::Affine{T}
    const state::LayerState{T}
    const loss::Loss{T}
    const averaged::Vector{Averaged{T}}
    const optimiser::InputOptimiser{T}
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
    arguments = front, first[:B]::Matrix{T}, second[:B]::Matrix{T}, state.input_scales
    thin = is_thin(front.batch.source, capacity(layer))
    return Learner{T}(
        layer,
        front,
        state,
        loss,
        averaged,
        thin ? LazyAdam(arguments...) : PanelAdam(arguments...),
        zeros(T, capacity(layer)),
        zeros(Bool, capacity(layer)),
        AdamStep{T}(0, 1),
    )
end

function write_back!(learner::Learner{T}) where {T}
    (; layer, state, optimiser) = learner
    write_back!(optimiser, state.first[:B]::Matrix{T}, state.second[:B]::Matrix{T})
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
    for slot in slots(layer, chunk)
        prefetch(loss, layer.rows[slot])
    end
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

"Take `learner.step`, for that `batch` of the epoch. Returns whether a call may end here."
function update!(learner::Learner, batch::Int, team::Team)
    optimiser = learner.optimiser
    parallel(update_item!, team, learner, part_count(optimiser), length(learner.averaged))
    return end_step!(optimiser, learner.step, batch, team)
end

function update_item!(learner::Learner{T}, item::Int, worker::Int) where {T}
    (; layer, step, optimiser) = learner
    other = item - part_count(optimiser)
    other > 0 || return update_part!(optimiser, item, step, worker)
    (; name, first, second, decays, positive) = learner.averaged[other]
    value, gradient = layer.workspaces[1].parameters[name].value, collect_gradient!(layer, name)
    positive && return positive_adam_step!(value, gradient, first, second, step)
    return adam_step!(value, gradient, first, second, step, decays ? step.shrink : one(T))
end
