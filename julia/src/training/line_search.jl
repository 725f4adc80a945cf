# The training method of the thesis's chapter 3: full-batch gradient descent with a line search.

"""
    line_search!(programs, states, X, loss, order, rates, tally, options) -> finite

Like `train!`, but an epoch is one step against the gradient of the mean loss. The step starts at
`rates[1]` and is halved until Armijo's test passes; if it never does, nothing moves. A positive
parameter moves by its logarithm.
"""
function line_search!(
    programs::Vector{Program},
    states::Vector{LayerState{T}},
    all_X::Inputs{T},
    all_loss::Loss{T},
    order::Vector{Int},
    rates::Vector{Float64},
    tally::Tally,
    options::TrainingOptions,
) where {T}
    samples = sort(order)
    stack = Stack(programs)
    X, loss = select_rows(all_X, samples), select_samples(all_loss, samples)
    params = Any[state.params for state in states]
    constraints = select_samples(last(states).constraints, samples)
    solution = solve(stack, params, Samples(X, constraints); options.tol)
    unsolved = has_no_point.(solution.status, solution.objective)
    if any(unsolved)
        rest = samples[.!unsolved]
        return line_search!(programs, states, all_X, all_loss, rest, rates, tally, options)
    end
    value, dY = mean_loss(loss, solution.y)
    found, dX, failed = reverse_pass(stack, params, X, solution.states, dY, constraints)
    grads = Params{T}[found[depth]::Params{T} for depth in eachindex(programs)]
    slope = 0.0
    for (program, arrays, layer) in zip(programs, params, grads), (name, gradient) in layer
        slope += invokelatest(squared_norm!, gradient, arrays[name], is_positive(program, name))::T
    end
    isfinite(value + slope) || return false
    for halvings in 0:(slope > 0 ? 30 : -1)
        α = rates[1] / 2^halvings
        trial = Any[stepped_params(layer..., T(α)) for layer in zip(programs, params, grads)]
        Y = solve(stack, trial, Samples(X, constraints); options.tol, keep = false).y
        first(mean_loss(loss, Y)) <= value - 1.0e-4 * α * slope || continue
        for (arrays, layer) in zip(params, trial), (name, array) in layer
            copyto!(arrays[name], array)
        end
        break
    end
    for sample in eachindex(samples)
        unconverged = failed[sample] || !is_converged(solution.status[sample])
        flat = iszero(view(dX, :, sample)) && !iszero(view(dY, :, sample))
        correct = is_correct(loss, solution.y[:, sample], sample)
        iterations = solution.iterations[sample]
        count_sample!(tally, weight(loss, sample), value, correct, iterations, unconverged, flat)
    end
    count_batch!(tally)
    return true
end

"Return `‖g‖²`. For a `positive` parameter, `g` is first replaced by the gradient in `log θ`."
function squared_norm!(g::Array, θ::Array, positive::Bool)
    positive && (g .*= θ)
    return sum(abs2, g)
end

"The parameters after a step of length `α` against `grads`."
function stepped_params(program::Program, params::Params{T}, grads::Params{T}, α::T) where {T}
    @nospecialize program
    result = Params{T}()
    for (name, θ) in params
        result[name] = invokelatest(stepped, θ, grads[name], α, is_positive(program, name))
    end
    return result
end

function stepped(θ::Array, g::Array, α::Real, positive::Bool)
    return map((value, slope) -> positive ? value * exp(-α * slope) : value - α * slope, θ, g)
end
