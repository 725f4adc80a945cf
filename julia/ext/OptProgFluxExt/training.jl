# Algorithm 4 with Flux: a `Chain` of programs, Flux's losses, Zygote's gradient and Flux's Adam.

"A layer of the chain, for one batch. With `B`, its `pass` takes `B x` and not `x`."
struct Stage{T}
    pass::Pass{T}
    arrays::Vector{Array{T}}
    B::Union{Nothing, Matrix{T}}
end

function Stage(program::Program, state::LayerState{T}, samples::Vector{Int}, tol::Float64) where {T}
    params = copy(state.params)
    # Zygote then keeps `B x` from the forward pass, which a program's reverse pass would repeat.
    B = program isa WithFlux ? pop!(params, :B) : nothing
    constraints = OptProg.select_samples(state.constraints, samples)
    starts = warm_start(state, samples)
    pass = Pass{T}(program, collect(keys(params)), tol, starts, false, constraints)
    return Stage{T}(pass, collect(values(params)), B)
end

(stage::Stage)(X) = output(stage.pass, stage.arrays, stage.B === nothing ? X : stage.B * X)

"Zygote's `gradient` of a stage, by the parameters' names."
function named_gradient(stage::Stage{T}, gradient::NamedTuple) where {T}
    grads = named(stage.pass, gradient.arrays)
    stage.B === nothing || (grads[:B] = gradient.B)
    return grads
end

function targets(loss::CrossEntropy{T}, samples) where {T}
    (; classes, smoothing) = loss
    return (1 - smoothing) .* ((0:(classes - 1)) .== loss.labels[samples]') .+ smoothing / classes
end
targets(loss::ElementwiseLoss, samples) = loss.targets[:, samples]

"The loss of each column."
sample_losses(::CrossEntropy, Y, target) = vec(Flux.logitcrossentropy(Y, target; agg = identity))

# A target may be empty, and so may a sample's region. Outputs that overflowed show in their status.
function sample_losses(loss::ElementwiseLoss, Y, target)
    absent = ignore_derivatives(() -> isnan.(target) .| isnan.(Y))
    present(values) = ifelse.(absent, zero(values), values)
    losses = entry_loss(loss)(present(Y), present(target); agg = identity)
    return vec(sum(present(losses); dims = 1)) ./ size(Y, 1)
end

entry_loss(::OptProg.SquaredError) = Flux.mse
entry_loss(::OptProg.AbsoluteError) = Flux.mae
entry_loss(::OptProg.BinaryCrossEntropy) = Flux.logitbinarycrossentropy

"For a loss that Flux lacks, Zygote differentiates the tangent that `output_loss` gives."
function entry_loss(loss::ElementwiseLoss)
    return function (Y, target; agg)
        values, slopes = ignore_derivatives(() -> tangents(loss, Y, target))
        return agg(values .+ slopes .* (Y .- ignore_derivatives(Y)))
    end
end

function tangents(loss::ElementwiseLoss, Y, target)
    pairs = OptProg.output_loss.(Ref(loss), Y, target, axes(Y, 1))
    return first.(pairs), last.(pairs)
end

function OptProg.flux_train!(
    programs::Vector{Program},
    states::Vector{LayerState{T}},
    X::Inputs{T},
    loss::Loss{T},
    order::Vector{Int},
    rates::Vector{Float64},
    tally::Tally,
    options::TrainingOptions,
) where {T}
    deadline = time() + options.seconds
    batches = collect(Iterators.partition(order, options.batch_size))
    for batch in (tally.batches + 1):length(batches)
        samples, step = collect(batches[batch]), tally.steps + 1
        rng = Xoshiro(OptProg.mix(options.seed % UInt64, step))
        inputs = Flux.dropout(rng, columns(X, samples), options.dropout)
        stages = [Stage(layer..., samples, options.tol) for layer in zip(programs, states)]
        chain, passes = Flux.Chain(stages...), [stage.pass for stage in stages]
        weights = T[OptProg.weight(loss, sample) for sample in samples]
        shares = weights ./ length(samples)
        losses, grads = gradients(chain, inputs, loss, targets(loss, samples), shares)
        all(isfinite, losses) &&
            all(is_finite, passes) &&
            all(layer -> all(OptProg.is_finite, values(layer)), grads) ||
            return false
        for (pass, state, layer) in zip(passes, states, grads)
            update!(state, pass, layer, rates[batch], step, options.weight_decay)
            isempty(state.starts) ||
                (state.starts[:, samples] = only(pass.solution.states)[axes(state.starts, 1), :])
        end
        record!(tally, passes, loss, samples, losses)
        time() > deadline && break
    end
    return true
end

warm_start(state::LayerState, samples) = isempty(state.starts) ? nothing : state.starts[:, samples]

is_finite(pass::Pass) = !(OptProg.NON_FINITE in pass.solution.status)

function gradients(chain, X, loss::Loss, target, shares)
    result = Flux.withgradient(chain) do model
        losses = sample_losses(loss, model(ignore_derivatives(X)), target)
        dot(shares, losses), losses
    end
    return last(result.val), map(named_gradient, chain.layers, only(result.grad).layers)
end

"The same step as the native trainer's, so either can go on from the other's state."
function update!(state::LayerState{T}, pass::Pass, grads::Params, rate, step::Int, decay) where {T}
    rule = Optimisers.Adam(rate)
    for (name, g) in grads
        θ, positive = state.params[name], is_positive(pass.program, name)
        averages = (state.first[name], state.second[name], T.(rule.beta.^step))
        scales = name === :B ? state.input_scales' : one(T)
        kept = ndims(θ) > 1 ? T(max(1 - rate * decay, 0)) : one(T)
        adam_step!(θ, g, rule, averages, positive, scales, kept)
    end
    return keep_signs!(state.params, state.signs)
end

function keep_signs!(params::Params, signs::OptProg.SignRule)
    for (name, own) in signs.parameters
        params[name] .= OptProg.with_sign.(params[name], own)
    end
    for k in findall(!iszero, signs.inputs), i in eachindex(signs.terms)
        OptProg.keep_signs!(params[:B], i, k, signs)
    end
    return nothing
end

"A `positive` parameter moves by its logarithm. Any other first shrinks to the share `kept`."
function adam_step!(θ::Array{T}, g::Array, rule, averages, positive::Bool, scales, kept) where {T}
    positive && (g .*= θ)
    g .= OptProg.bounded.(g, sqrt(floatmax(T)) / 2)
    _, change = Optimisers.apply!(rule, averages, θ, g)
    if positive
        θ .*= exp.(clamp.(.-change, -1, 1))
    else
        θ .= kept .* θ .- scales .* change
    end
    return nothing
end

function record!(tally::Tally, passes::Vector, loss::Loss, samples::Vector{Int}, losses::Vector)
    for (slot, sample) in enumerate(samples)
        last(passes).solution.status[slot] == OptProg.INFEASIBLE && continue
        correct = OptProg.is_correct(loss, last(passes).solution.y[:, slot], sample)
        iterations = sum(pass -> pass.solution.iterations[slot], passes)
        has_failed(pass::Pass) = pass.failed[slot] || !is_converged(pass.solution.status[slot])
        unconverged = any(has_failed, passes)
        flat = losses[slot] > 0 && any(pass -> iszero(view(pass.dX, :, slot)), passes)
        weight = OptProg.weight(loss, sample)
        OptProg.count_sample!(tally, weight, losses[slot], correct, iterations, unconverged, flat)
    end
    return OptProg.count_batch!(tally)
end
