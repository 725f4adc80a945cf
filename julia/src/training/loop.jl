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
    tally::Tally,
    options::TrainingOptions,
) where {T}
    began, size = time(), min(options.batch_size, length(order))
    learners = chain(programs, states, X, loss, size, Limits{T}(options.tol, DEFAULT_MAX_ITER))
    learners[1].front.batch.dropout = options.dropout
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
    for batch in (tally.batches + 1):cld(length(order), size)
        step = tally.steps + 1
        rows = view(order, ((batch - 1) * size + 1):min(batch * size, length(order)))
        learners[1].front.batch.key = mix(options.seed % UInt64, step)
        find_gradients!(learners, rows, team) || return false
        may_end = true
        for learner in learners
            learner.step = AdamStep{T}(rates[batch], step; decay = options.weight_decay)
            may_end &= update!(learner, batch, team)
        end
        record!(tally, learners)
        may_end && time() > deadline && break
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
        prepared = invokelatest(prepare, program, state.params, T)::PreparedProgram{T}
        if isempty(learners)
            layer = Layer(prepared, Rows(X), capacity, mostly_zero(X), true)
        else
            below = last(learners).layer
            layer = Layer(
                prepared,
                Rows(below.states),
                capacity,
                false,
                true;
                features = below.outputs,
            )
            (layer.front::Affine{T}).dX = below.dY
        end
        check_fit(program, state.limits, size(X, 2))
        layer.limits, layer.starts = limits, state.starts
        layer.data = with_limits(layer.data, state.limits)
        push!(learners, Learner(layer, state, loss))
    end
    return learners
end

function find_gradients!(learners::Vector{Learner{T}}, rows, team::Team) where {T}
    for (depth, learner) in enumerate(learners)
        layer = learner.layer
        depth == 1 ? select!(layer, rows) : select!(layer, rows, 1:length(rows))
        parallel(gather_chunk!, team, layer, chunks(layer))
        multiply!(learner.optimiser, team)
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

function record!(tally::Tally, learners::Vector{<:Learner})
    (; layer, loss, losses, correct) = last(learners)
    for (slot, row) in enumerate(layer.rows)
        layer.outcomes[slot].status == INFEASIBLE && continue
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

"`train!`, with Flux's gradients, losses and Adam. The Flux extension defines it."
function flux_train! end
