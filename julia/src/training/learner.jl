# A layer in training, with its front end fused in: no gradient of `B` is ever stored.

"""
What a layer carries from one call of `train!` to the next, all updated in place: its parameters,
Adam's two moments, and the last solution of each sample (or an empty matrix, to start from zero).
Column `k` of `B` has `input_scales[k]` times the learning rate. The `constraints`, the `signs`
and the `basis` of the inputs are only read.
"""
struct LayerState{T}
    params::Params{T}
    first::Params{T}
    second::Params{T}
    starts::Matrix{T}
    input_scales::Vector{T}
    constraints::ConstraintData
    signs::SignRule{T}
    basis::InputBasis{T}
end

function LayerState{T}(params, first, second, starts, input_scales) where {T}
    free = ConstraintData(), SignRule{T}(), InputBasis{T}()
    return LayerState{T}(params, first, second, starts, input_scales, free...)
end

"""
A parameter other than `B`, with Adam's moments. Its `signs` are empty if it is free. Weight decay
applies to it if it `decays`.
"""
struct AdamParameter{T}
    name::Symbol
    first::Matrix{T}
    second::Matrix{T}
    signs::Matrix{T}
    decays::Bool
    positive::Bool
end

"""
The ways to train `B`. They are mutable, so that a step can pass one on without allocating.
Each defines:

- `multiply!(optimiser, pool)`: make `Z = B X` for the gathered batch.
- `update_part!(optimiser, part, step, worker)`: take one of the `part_count` parts of a step.
- `end_step!(optimiser, step, batch, pool)`: return whether a call may end after this batch.
- `write_back!(optimiser, first, second)`: bring `B` and these moments up to date.
"""
const InputOptimiser{T} = Union{PanelAdam{T}, FactoredAdam{T}, LazyAdam{T}}

"One layer's part in a call of `train!`. `losses` and `correct` have an entry for each slot."
mutable struct Learner{T}
    const layer::Layer{T}
    const front::Affine{T}
    const state::LayerState{T}
    const loss::Loss{T}
    const parameters::Vector{AdamParameter{T}}
    const optimiser::InputOptimiser{T}
    const losses::Vector{T}
    const correct::Vector{Bool}
    step::AdamStep{T}
end

function Learner(layer::Layer{T}, state::LayerState{T}, loss::Loss{T}) where {T}
    (; params, first, second) = state
    front = layer.front::Affine{T}
    all(((name, array),) -> size(first[name]) == size(second[name]) == size(array), params) &&
        length(state.input_scales) == size(params[:B], 2) &&
        fits(state.basis, front.batch.features, length(state.input_scales)) &&
        fits(state.signs, params) &&
        size(state.starts, 1) <= length(layer.workspaces[1].y) ||
        throw(DimensionMismatch("the training state does not fit the parameters"))
    parameters = AdamParameter{T}[]
    for (name, array) in params
        name === :B && continue
        decays = ndims(array) == 2
        positive = is_positive(layer.program, name)
        moments = pad(first[name]), pad(second[name])
        signs = pad(get(state.signs.parameters, name, T[])::VecOrMat{T})
        push!(parameters, AdamParameter{T}(name, moments..., signs, decays, positive))
    end
    batch_size = capacity(layer)
    arguments = front, first[:B]::Matrix{T}, second[:B]::Matrix{T}, state.input_scales, state.signs
    optimiser = if !isempty(state.basis)
        FactoredAdam(state.basis, params[:B]::Matrix{T}, arguments...)
    elseif is_thin(front.batch.source, batch_size)
        LazyAdam(arguments...)
    else
        PanelAdam(arguments...)
    end
    losses, correct = zeros(T, batch_size), zeros(Bool, batch_size)
    step = AdamStep{T}(0, 1)
    return Learner{T}(layer, front, state, loss, parameters, optimiser, losses, correct, step)
end

"The parameters that the layer solves with. Under a basis, `FactoredAdam` fills in their `B`."
function layer_parameters(state::LayerState{T}) where {T}
    isempty(state.basis) && return state.params
    params = copy(state.params)
    params[:B] = Matrix{T}(undef, size(params[:B], 1), length(state.basis.continues))
    return params
end

"Copy the padded and packed arrays that training updates back into the caller's state."
function write_back!(learner::Learner{T}) where {T}
    (; layer, state, optimiser) = learner
    write_back!(optimiser, state.first[:B]::Matrix{T}, state.second[:B]::Matrix{T})
    for (; name, first, second) in learner.parameters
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
        layer.starts[j, layer.samples[slot]] = layer.states[j, slot]
    end
    return nothing
end

"The forward pass of a layer that is not the last."
function advance_chunk!(learner::Learner, chunk::Int, worker::Int)
    begin_chunk!(learner.layer, chunk)
    solve_chunk!(learner.layer, chunk, worker)
    return remember_starts!(learner.layer, chunk)
end

"The forward pass, the loss and the reverse pass of the last layer."
function learn_chunk!(learner::Learner, chunk::Int, ::Int)
    layer = learner.layer
    begin_chunk!(layer, chunk)
    learn_samples!(layer.solvers[chunk], learner, chunk)
    end_chunk!(layer, chunk)
    return remember_starts!(layer, chunk)
end

# Each sample is reversed right after it is solved, while its factorization is still at hand.
function learn_samples!(solver::Solver{T}, learner::Learner{T}, chunk::Int) where {T}
    (; layer, loss) = learner
    b = layer.workspaces[chunk].parameters[:b]
    for slot in slots(layer, chunk)
        @by_type loss prefetch(loss, layer.samples[slot])
    end
    for group in slot_groups(layer, solver, chunk)
        solve_group!(solver, layer, b.value, chunk, group)
        for (k, slot) in enumerate(group)
            _, workspace = member(solver, layer.workspaces[chunk], k)
            score_slot!(learner, workspace, slot)
        end
        adjoint_together!(solver, length(group), true)
        for (k, slot) in enumerate(group)
            own_solver, workspace = member(solver, layer.workspaces[chunk], k)
            solved = learn_sample!(own_solver, learner, workspace, slot, loss_share(learner, slot))
            store_cotangent!(layer, workspace.dz, b.gradient, slot, solved)
        end
    end
    return nothing
end

"Record the loss of the sample just solved, and start its reverse pass in `dy` and `dz`."
@inline function score_slot!(learner::Learner{T}, workspace::Workspace{T}, slot::Int) where {T}
    (; layer, loss, losses, correct) = learner
    (; y, dy, dz) = workspace
    sample = layer.samples[slot]
    fill!(dy, 0)
    @by_type loss begin
        losses[slot] = has_no_point(layer.outcomes[slot]) ? 0 : score!(dy, loss, y, sample)
        correct[slot] = is_correct(loss, y, sample)
    end
    dy .*= loss_share(learner, slot)
    fill!(dz, 0)
    return nothing
end

"The factor of one sample's loss in the batch's mean."
function loss_share(learner::Learner, slot::Int)
    (; layer, loss) = learner
    return @by_type(loss, weight(loss, layer.samples[slot])) / length(layer.samples)
end

"Pull `workspace.dy` back into the gradients, and return whether that succeeded."
learn_sample!(solver::Solver, ::Learner, workspace, slot, share) = adjoint!(solver, workspace, true)

"Take the step `learner.step` for batch number `batch`. Return whether `train!` may stop after it."
function update!(learner::Learner, batch::Int, pool::ThreadPool)
    optimiser = learner.optimiser
    parallel(update_item!, pool, learner, part_count(optimiser), length(learner.parameters))
    return end_step!(optimiser, learner.step, batch, pool)
end

function update_item!(learner::Learner{T}, item::Int, worker::Int) where {T}
    (; layer, step, optimiser) = learner
    other = item - part_count(optimiser)
    other > 0 || return update_part!(optimiser, item, step, worker)
    (; name, first, second, signs, decays, positive) = learner.parameters[other]
    value = layer.workspaces[1].parameters[name].value
    gradient = collect_gradient!(layer, name)
    positive && return positive_adam_step!(value, gradient, first, second, step)
    adam_step!(value, gradient, first, second, step, decays ? step.shrink : one(T))
    return keep_signs!(value, signs)
end
