# The training method of the thesis's chapter 3: gradient descent on all rows, with a line search.

select_weights(loss::Loss, rows::Vector{Int}) = isempty(loss.weights) ?
    loss.weights :
    loss.weights[rows]
function select_rows(loss::CrossEntropy, rows::Vector{Int})
    return CrossEntropy(loss.labels[rows], loss.classes, loss.smoothing, select_weights(loss, rows))
end
function select_rows(loss::L, rows::Vector{Int}) where {L <:
    Union{SquaredError, BinaryCrossEntropy}}
    return L(loss.targets[:, rows], select_weights(loss, rows))
end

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
    rows, stack = sort(order), Stack(programs)
    X, loss = select_rows(all_X, rows), select_rows(all_loss, rows)
    params = Any[state.params for state in states]
    limits = select_rows(last(states).limits, rows)
    solution = solve(stack, params, Rows(X, limits); options.tol)
    if any(has_no_point.(solution.status, solution.objective))
        rest = rows[.!has_no_point.(solution.status, solution.objective)]
        return line_search!(programs, states, all_X, all_loss, rest, rates, tally, options)
    end
    value, dY = mean_loss(loss, solution.y)
    found, dX, failed = reverse_pass(stack, params, X, solution.states, dY, limits)
    grads, slope = Params{T}[found[depth]::Params{T} for depth in eachindex(programs)], 0.0
    for (program, arrays, layer) in zip(programs, params, grads), (name, gradient) in layer
        slope += invokelatest(steepness!, gradient, arrays[name], is_positive(program, name))::T
    end
    isfinite(value + slope) || return false
    for halvings in 0:(slope > 0 ? 30 : -1)
        α = rates[1] / 2^halvings
        trial = Any[moved(layer..., T(α)) for layer in zip(programs, params, grads)]
        Y = solve(stack, trial, Rows(X, limits); options.tol, keep = false).y
        first(mean_loss(loss, Y)) <= value - 1.0e-4 * α * slope || continue
        for (arrays, layer) in zip(params, trial), (name, array) in layer
            copyto!(arrays[name], array)
        end
        break
    end
    for row in eachindex(rows)
        doubtful = failed[row] || !is_converged(solution.status[row])
        flat = iszero(view(dX, :, row)) && !iszero(view(dY, :, row))
        correct = is_correct(loss, solution.y[:, row], row)
        count_row!(
            tally,
            weight(loss, row),
            value,
            correct,
            solution.iterations[row],
            doubtful,
            flat,
        )
    end
    count_batch!(tally)
    return true
end

"The squared length of `g`, which for a positive `θ` first becomes the gradient in `log θ`."
function steepness!(g::Array, θ::Array, positive::Bool)
    positive && (g .*= θ)
    return sum(abs2, g)
end

function moved(program::Program, params::Params{T}, grads::Params{T}, α::T) where {T}
    @nospecialize program
    result = Params{T}()
    for (name, θ) in params
        result[name] = invokelatest(descended, θ, grads[name], α, is_positive(program, name))
    end
    return result
end

function descended(θ::Array, g::Array, α::Real, positive::Bool)
    return map((value, slope) -> positive ? value * exp(-α * slope) : value - α * slope, θ, g)
end
