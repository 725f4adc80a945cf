# Algorithm 4 of the thesis, with minibatches and Adam, for any program or stack.

Base.@kwdef struct TrainingOptions
    batch_size::Int
    tol::Float64
    weight_decay::Float64 = 0.0
    dropout::Float64 = 0.0
    seed::Int = 0
    seconds::Float64 = Inf
end

"""
    train!(programs, states, X, loss, order, rates, tally, options) -> finite

Continue an epoch over the samples `order`, whose batch `i` has the learning rate `rates[i]`. The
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
    tally::Tally,
    options::TrainingOptions,
) where {T}
    began = time()
    batch_size = min(options.batch_size, length(order))
    stopping = Stopping{T}(options.tol, DEFAULT_MAX_ITER)
    learners = chain(programs, states, X, loss, batch_size, stopping)
    learners[1].front.batch.dropout = options.dropout
    # Packing a large model takes a while, and must stay a small share of the call.
    deadline = time() + max(options.seconds, min(10 * (time() - began), 2 * options.seconds))
    workers = pool_size(sum(learner -> batch_work(learner.layer), learners))
    # No update polls for interrupts, so one leaves the parameters of a finished step.
    try
        return with_pool(workers) do pool
            return take_steps!(learners, pool, order, rates, tally, options, deadline)
        end::Bool
    finally
        foreach(write_back!, learners)
    end
end

function take_steps!(
    learners::Vector{Learner{T}},
    pool,
    order,
    rates,
    tally,
    options,
    deadline,
) where {T}
    batch_size = length(learners[1].losses)
    for batch in (tally.batches + 1):cld(length(order), batch_size)
        step = tally.steps + 1
        samples = view(order, ((batch - 1) * batch_size + 1):min(batch * batch_size, length(order)))
        learners[1].front.batch.key = mix(options.seed % UInt64, step)
        find_gradients!(learners, samples, pool) || return false
        may_end = true
        for learner in learners
            learner.step = AdamStep{T}(rates[batch], step; decay = options.weight_decay)
            may_end &= update!(learner, batch, pool)
        end
        record!(tally, learners)
        may_end && time() > deadline && break
    end
    return true
end

"A learner for each layer, each reading the outputs of the one before."
function chain(programs, states::Vector{LayerState{T}}, X, loss, capacity::Int, stopping) where {T}
    learners = Learner{T}[]
    for (program, state) in zip(programs, states)
        prepared = invokelatest(prepare, program, layer_parameters(state), T)::PreparedProgram{T}
        if isempty(learners)
            layer = Layer(prepared, Samples(X), capacity, mostly_zero(X), true)
        else
            below = last(learners).layer
            features = below.outputs
            layer = Layer(prepared, Samples(below.states), capacity, false, true; features)
            (layer.front::Affine{T}).dX = below.dY
        end
        check_fit(program, state.constraints, size(X, 2))
        layer.stopping = stopping
        layer.starts = state.starts
        layer.data = with_constraints(layer.data, state.constraints)
        push!(learners, Learner(layer, state, loss))
    end
    return learners
end

"Run the forward and reverse passes on a batch of samples, and return whether all stayed finite."
function find_gradients!(learners::Vector{Learner{T}}, samples, pool::ThreadPool) where {T}
    for (depth, learner) in enumerate(learners)
        layer = learner.layer
        depth == 1 ? select!(layer, samples) : select!(layer, samples, 1:length(samples))
        parallel(gather_chunk!, pool, layer, chunks(layer))
        multiply!(learner.optimiser, pool)
        kernel = depth == length(learners) ? learn_chunk! : advance_chunk!
        parallel(kernel, pool, learner, chunks(layer))
    end
    for depth in (length(learners) - 1):-1:1
        layer = learners[depth].layer
        parallel(reverse_chunk!, pool, layer, chunks(layer))
    end
    finite(learner) = all(eachindex(samples)) do slot
        learner.layer.outcomes[slot].status != NON_FINITE &&
            learner.layer.reversals[slot] != OVERFLOWED
    end
    return all(finite, learners) && all(isfinite, view(last(learners).losses, eachindex(samples)))
end

"Add the batch to `tally`. Samples without a feasible point do not count."
function record!(tally::Tally, learners::Vector{<:Learner})
    (; layer, loss, losses, correct) = last(learners)
    for (slot, sample) in enumerate(layer.samples)
        has_no_point(layer.outcomes[slot]) && continue
        iterations, unconverged, flat = 0, false, false
        for learner in learners
            outcome, reversal = learner.layer.outcomes[slot], learner.layer.reversals[slot]
            iterations += outcome.iterations
            unconverged |= !is_converged(outcome.status) || reversal == INEXACT
            flat |= reversal == FLAT && losses[slot] > 0
        end
        mass = @by_type loss weight(loss, sample)
        count_sample!(tally, mass, losses[slot], correct[slot], iterations, unconverged, flat)
    end
    return count_batch!(tally)
end

"`train!`, with Flux's gradients, losses and Adam. The Flux extension defines it."
function flux_train! end
