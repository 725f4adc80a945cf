"""
    Stack(programs)

Programs in a chain (chapter 6 of the thesis). Its `params` list each layer's. A solution has the
last layer's objective, the sum of the iterations, the first failure as its status, and no bound.
"""
struct Stack <: Program
    programs::Vector{Program}
end

"""
The rows' limits go to the last of `layers`, and the rest of their data to the first. Each of the others
has the outputs before as its `x`.
"""
struct PreparedStack{T} <: Prepared{T}
    layers::Vector{Prepared{T}}
end

function prepare(stack::Stack, shared, ::Type{T}) where {T}
    @nospecialize shared
    length(shared)::Int == length(stack.programs) ||
        throw(DimensionMismatch("params must list each layer's"))
    layers = Prepared{T}[]
    for (index, program) in enumerate(stack.programs)
        push!(layers, invokelatest(prepare, program, shared[index], T)::Prepared{T})
    end
    return PreparedStack{T}(layers)
end

function reload!(stack::PreparedStack{T}, shared::Vector{Shared{T}}) where {T}
    return foreach(
        index -> invokelatest(reload!, stack.layers[index], shared[index]),
        eachindex(stack.layers),
    )
end

function solve_rows(
    stack::PreparedStack{T},
    data::Rows{T},
    limits::Limits{T},
    y0,
    keep::Union{Bool, Vector{Matrix{T}}},
) where {T}
    @nospecialize y0 keep
    rows, depth = data.count, length(stack.layers)
    iterations, status, states = zeros(Int, rows), fill(COMPLETED, rows), Matrix{T}[]
    local solution::Solution{T}
    for (index, layer) in enumerate(stack.layers)
        inputs = with_limits(index == 1 ? data : Rows(solution.y), data, index == depth)
        start = invokelatest(layer_start, y0, index, depth)
        own = keep isa Bool ? keep : keep[index]
        solution = invokelatest(solve_rows, layer, inputs, limits, start, own)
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

function with_limits(rows::Rows{T}, whole::Rows{T}, is_last::Bool) where {T}
    return with_limits(rows, is_last ? whole.limits : RowLimits())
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

zero_gradients(stack::PreparedStack{T}) where {T} = Shared{T}[
    invokelatest(zero_gradients, layer)::Shared{T}
    for layer in stack.layers
]
gradients_by_name(d_shared::Vector{<:Shared}) = Any[gradients_by_name(layer) for layer in d_shared]

function pullback!(
    d_shared::Vector{Shared{T}},
    d_rows::Rows{T},
    stack::PreparedStack{T},
    rows::Rows{T},
    states::Vector{Matrix{T}},
    dY::Matrix{T},
) where {T}
    length(states) == length(stack.layers) ||
        throw(DimensionMismatch("the solution is not of this stack"))
    failed = zeros(Bool, rows.count)
    depth = length(states)
    lowest = isempty(d_rows) ?
        something(findfirst(!isempty, d_shared), depth + isempty(d_rows.limits)) :
        1
    for index in depth:-1:lowest
        inputs, d_inputs = rows, d_rows
        if index > 1
            below = index == 2 ? rows : Rows(zeros(T, 0, 0))
            X = states[
                index - 1,
            ][1:(invokelatest(output_count, stack.layers[index - 1], below)::Int), :]
            inputs, d_inputs = Rows(X), index > lowest ? Rows(zero(X)) : Rows{T}()
        end
        inputs = with_limits(inputs, rows, index == depth)
        d_inputs = with_limits(d_inputs, d_rows, index == depth)
        arguments = d_shared[index], d_inputs, stack.layers[index], inputs, [states[index]], dY
        failed .|= invokelatest(pullback!, arguments...)::Vector{Bool}
        index > lowest && (dY = d_inputs.x::Matrix{T})
    end
    return failed
end

multipliers(stack::Stack, solution::Solution) = multipliers(last(stack.programs), solution)

function output_count(prepared::Prepared, rows::Rows)
    return variable_count(prepared, rows) - hidden(prepared.program)::Int
end

shaped_like(params::Union{Tuple, Vector}, grads::Vector) = map(
    shaped_like,
    params,
    params isa Tuple ? Tuple(grads) : grads,
)
