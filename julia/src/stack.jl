"""
    Stack(programs)

Programs in a chain (chapter 6 of the thesis). Its `params` list each layer's. A solution has the
last layer's objective, the sum of the iterations, the first failure as its status, and no bound.
"""
struct Stack <: Program
    programs::Vector{Program}
end

function solve(stack::Stack, params, X::Inputs{T}; y0 = nothing, options...) where {T <: Float}
    @nospecialize params y0
    length(params) == length(stack.programs) ||
        throw(DimensionMismatch("params must list each layer's"))
    rows, depth = size(X, 2), length(stack.programs)
    iterations, status, states = zeros(Int, rows), fill(COMPLETED, rows), Matrix{T}[]
    local solution::Solution{T}
    for index in 1:depth
        start = layer_start(y0, index, depth)
        solution = invokelatest(
            solve,
            stack.programs[index],
            params[index],
            index == 1 ? X : solution.y;
            y0 = start,
            options...,
        )
        iterations .+= solution.iterations
        status .= combined_status.(status, solution.status)
        append!(states, solution.states)
    end
    return Solution{T}(
        solution.y,
        solution.objective,
        iterations,
        status,
        fill(T(Inf), rows),
        states,
    )
end

layer_start(y0, index::Int, depth::Int) = index == depth ? y0 : nothing
layer_start(y0::Vector, index::Int, ::Int) = y0[index]
function layer_start(y0::Solution{T}, index::Int, ::Int) where {T}
    return Solution{T}(
        y0.y,
        y0.objective,
        y0.iterations,
        y0.status,
        y0.error_bound,
        [y0.states[index]],
    )
end

function combined_status(earlier::Status, later::Status)
    is_converged(earlier) || return earlier
    return earlier == COMPLETED || !(later in (CONVERGED, COMPLETED)) ? later : earlier
end

function reverse_pass(
    stack::Stack,
    params,
    X::Inputs{T},
    states::Vector{Matrix{T}},
    dY::Matrix{T},
) where {T}
    @nospecialize params
    length(states) == length(stack.programs) ||
        throw(DimensionMismatch("the solution is not of this stack"))
    grads, failed = Vector{Any}(undef, length(states)), zeros(Bool, size(X, 2))
    for index in length(states):-1:1
        inputs = index == 1 ?
            X :
            layer_outputs(stack.programs[index - 1], params[index - 1], states[index - 1])
        grads[index], dY, flags = invokelatest(
            reverse_pass,
            stack.programs[index],
            params[index],
            inputs,
            [states[index]],
            dY,
        )
        failed .|= flags::Vector{Bool}
    end
    return grads, dY, failed
end

function layer_outputs(program::Program, params, state::Matrix{T}) where {T}
    @nospecialize program params
    return state[1:((variables(program, as_params(T, params)) - hidden(program))::Int), :]
end

shaped_like(params::Union{Tuple, Vector}, grads::Vector) = map(
    shaped_like,
    params,
    params isa Tuple ? Tuple(grads) : grads,
)
