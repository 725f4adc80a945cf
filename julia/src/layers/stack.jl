"""
    Stack(programs)

Programs in a chain (chapter 6 of the thesis). Its `params` list each layer's. A solution has the
last layer's objective, the sum of the iterations, the first failure as its status, and no bound.
"""
struct Stack <: Program
    programs::Vector{Program}
end

"""
The samples' constraints go to the last of `layers`, and the rest of their data to the first. Each
of the others has the outputs before as its `x`.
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
    return foreach((layer, arrays) -> invokelatest(reload!, layer, arrays), stack.layers, shared)
end

function solve_samples(stack::PreparedStack{T}, data::Samples{T}, stopping, y0, keep) where {T}
    @nospecialize y0 keep
    depth = length(stack.layers)
    iterations = zeros(Int, data.count)
    status = fill(COMPLETED, data.count)
    states = Matrix{T}[]
    local solution::Solution{T}
    for (index, layer) in enumerate(stack.layers)
        inputs = layer_data(index == 1 ? data : Samples(solution.y), data, index == depth)
        start = invokelatest(layer_start, y0, index, depth)
        own = keep isa Bool ? keep : (keep::Vector{Matrix{T}})[index]
        solution = invokelatest(solve_samples, layer, inputs, stopping, start, own)
        iterations .+= solution.iterations
        status .= combined_status.(status, solution.status)
        append!(states, solution.states)
    end
    error_bound = fill(T(Inf), data.count)
    return Solution{T}(solution.y, solution.objective, iterations, status, error_bound, states)
end

"A layer's `inputs`, with the constraints of the `whole` stack's data if it is the last."
function layer_data(inputs::Samples, whole::Samples, is_last::Bool)
    return with_constraints(inputs, is_last ? whole.constraints : ConstraintData())
end

layer_start(y0, index::Int, depth::Int) = index == depth ? y0 : nothing
layer_start(y0::Vector, index::Int, ::Int) = y0[index]

function layer_start(y0::Solution, index::Int, ::Int)
    (; y, objective, iterations, status, error_bound, states) = y0
    return Solution(y, objective, iterations, status, error_bound, [states[index]])
end

function combined_status(earlier::Status, later::Status)
    is_converged(earlier) || return earlier
    return earlier == COMPLETED || !(later in (CONVERGED, COMPLETED)) ? later : earlier
end

function zero_gradients(stack::PreparedStack{T}) where {T}
    return Shared{T}[invokelatest(zero_gradients, layer)::Shared{T} for layer in stack.layers]
end

gradients_by_name(d_shared::Vector{<:Shared}) = Any[gradients_by_name(layer) for layer in d_shared]

function pullback!(
    d_shared::Vector{Shared{T}},
    d_samples::Samples{T},
    stack::PreparedStack{T},
    samples::Samples{T},
    states::Vector{Matrix{T}},
    dY::Matrix{T},
) where {T}
    length(states) == length(stack.layers) ||
        throw(DimensionMismatch("the solution is not of this stack"))
    failed = zeros(Bool, samples.count)
    depth = length(states)
    # The layers below the lowest one whose gradients are wanted need no reverse pass.
    lowest = something(findfirst(!isempty, d_shared), depth + isempty(d_samples.constraints))
    lowest = isempty(d_samples) ? lowest : 1
    for index in depth:-1:lowest
        inputs, d_inputs = samples, d_samples
        if index > 1
            below = index == 2 ? samples : Samples(zeros(T, 0, 0))
            outputs = invokelatest(output_count, stack.layers[index - 1], below)::Int
            X = states[index - 1][1:outputs, :]
            inputs = Samples(X)
            d_inputs = index > lowest ? Samples(zero(X)) : Samples{T}()
        end
        inputs = layer_data(inputs, samples, index == depth)
        d_inputs = layer_data(d_inputs, d_samples, index == depth)
        arguments = d_shared[index], d_inputs, stack.layers[index], inputs, [states[index]], dY
        failed .|= invokelatest(pullback!, arguments...)::Vector{Bool}
        if index > lowest
            dY = d_inputs.x::Matrix{T}
        end
    end
    return failed
end

multipliers(stack::Stack, solution::Solution) = multipliers(last(stack.programs), solution)

function output_count(prepared::Prepared, samples::Samples)
    return variable_count(prepared, samples) - hidden(prepared.program)::Int
end

shaped_like(params::Vector, grads::Vector) = map(shaped_like, params, grads)
shaped_like(params::Tuple, grads::Vector) = map(shaped_like, params, Tuple(grads))
