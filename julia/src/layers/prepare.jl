"A program with the work on its shared data done. It serves one call at a time."
abstract type Prepared{T} end

"""
`padded` has the shared parameters as the kernels read them. The layers of the last call in each
direction are kept, for the next one with samples of the same form.
"""
mutable struct PreparedProgram{T} <: Prepared{T}
    const program::Program
    shared::Shared{T}
    const padded::Dict{Symbol, Matrix{T}}
    const weights::Union{Nothing, InputWeights{T}}
    const solving::Vector{Layer{T}}
    const reversing::Vector{Layer{T}}
end

"""
    prepare(program, shared, T = Float64) -> Prepared

Do the work that depends only on `shared`, the named arrays that all samples have in common, for
`solve` and `pullback` in the precision `T`. If these arrays change, call `reload!` before either.
"""
prepare(program::Program, shared) = prepare(program, shared, Float64)

function prepare(program::Program, shared, ::Type{T}) where {T}
    @nospecialize program shared
    arrays = invokelatest(Shared{T}, shared)::Shared{T}
    padded = Dict{Symbol, Matrix{T}}()
    for (name, array) in arrays.parameters
        padded[name] = mask!(program, name, pad(array::VecOrMat{T}))::Matrix{T}
    end
    B = arrays.B
    weights = B === nothing ? nothing : InputWeights(B)
    return PreparedProgram{T}(program, arrays, padded, weights, Layer{T}[], Layer{T}[])
end

"""
    reload!(prepared, shared)

Take new values of the shared arrays, of the same sizes. Only memory is left of the old ones.
"""
function reload!(prepared::PreparedProgram{T}, shared::Shared{T}) where {T}
    same_sizes(shared, prepared.shared) ||
        throw(DimensionMismatch("the shared arrays must keep their names and sizes"))
    prepared.shared = shared
    for (name, array) in shared.parameters
        invokelatest(mask!, prepared.program, name, pad!(prepared.padded[name], array::VecOrMat{T}))
    end
    weights = prepared.weights
    weights === nothing || reload!(weights, shared.B::Weights{T})
    for layers in (prepared.solving, prepared.reversing), layer in layers, solver in layer.solvers
        invokelatest(refresh!, solver)
    end
    return nothing
end

extent(::Nothing) = (0, 0)
extent(array::Union{VecOrMat, Weights, Array{<:Any, 3}}) = (size(array, 1), size(array, 2))

function same_sizes(one::Shared{T}, other::Shared{T}) where {T}
    return extent(one.B) == extent(other.B) && same_sizes(one.parameters, other.parameters)
end

function same_sizes(one::Dict{Symbol}, other::Dict{Symbol})
    return length(one) == length(other) &&
        all(one) do (name, array)
            haskey(other, name) && extent(array)::Dims{2} == extent(other[name])::Dims{2}
        end
end

"The numbers of inputs, variables and terms, once `samples` are known to fit the shared data."
function dimensions(prepared::PreparedProgram{T}, samples::Samples{T}) where {T}
    B = prepared.shared.B
    params = copy(prepared.shared.parameters)
    samples.x === nothing || B !== nothing || throw(ArgumentError("the parameter B is missing"))
    terms, inputs = samples.x === nothing ? (size(samples.z, 1), 0) : extent(B)
    for (name, array) in samples.parameters
        name === :B && throw(ArgumentError("B is always shared: give each sample its z instead"))
        haskey(params, name) && throw(ArgumentError("$name is both shared and sample data"))
        params[name] = zeros(T, extent(array))
    end
    extent(get!(() -> zeros(T, terms), params, :b))::Dims{2} == (terms, 1) ||
        throw(DimensionMismatch("b must have one entry for each row of B"))
    return inputs, invokelatest(variables, prepared.program, params)::Int, terms
end

variable_count(prepared::PreparedProgram, samples::Samples) = dimensions(prepared, samples)[2]

"""
    Layer(prepared, samples, capacity, sparse, reversible; features)

A layer for batches of up to `capacity` of `samples`, which reads the first `features` of their
inputs. One that is not `reversible` serves one thread, and has one chunk.
"""
function Layer(
    prepared::PreparedProgram{T},
    samples::Samples{T},
    capacity::Int,
    sparse::Bool,
    reversible::Bool;
    features::Int = input_count(samples),
) where {T}
    (; program, weights) = prepared
    x = samples.x
    inputs, n, terms = dimensions(prepared, samples)
    inputs == features || throw(DimensionMismatch("B takes $inputs inputs, not $features"))
    outputs = n - hidden(program)::Int
    min(terms, outputs) > 0 && (x === nothing || inputs > 0) ||
        throw(ArgumentError("a program needs terms, inputs and outputs"))

    entries = sum(length, values(prepared.padded); init = 0)
    count = reversible ? chunk_count(capacity, max(entries, 1)) : 1
    workspaces, solvers = Workspace{T}[], Solver{T}[]
    for _ in 1:count
        push!(workspaces, Workspace(own_parameters(prepared, samples, terms, reversible), terms, n))
        push!(solvers, solver(program, last(workspaces)))
    end

    # A further cache line keeps the columns out of each other's cache sets.
    height = cld(terms, panel_height(T)) * panel_height(T) + 64 ÷ sizeof(T)
    Z = zeros(T, height, capacity)
    V = zeros(T, height, reversible ? capacity : 0)
    batch = x === nothing ? nothing : Batch(x, inputs, capacity, sparse)
    front = x === nothing ? nothing : Affine(weights::InputWeights{T}, batch, Z, V)
    states = zeros(T, n + length(workspaces[1].saved), capacity)
    blind = blind_terms(program)::Int
    data = samples
    return Layer{T}(; program, outputs, blind, front, workspaces, solvers, Z, V, states, data)
end

input_count(samples::Samples) = samples.x === nothing ? 0 : size(samples.x::Inputs, 1)

"A chunk's parameters: the shared values, room for a sample's own, and gradients if it reverses."
function own_parameters(prepared::Prepared{T}, samples, terms::Int, reversible::Bool) where {T}
    values = copy(prepared.padded)
    for (name, array) in samples.parameters
        values[name] = zeros(T, padded(T, size(array, 1)), size(array, 2))
    end
    get!(() -> zeros(T, padded(T, terms), 1), values, :b)
    parameters = Dict{Symbol, Parameter{T}}()
    for (name, value) in values
        gradient = reversible ? zero(value) : zeros(T, 0, 0)
        parameters[name] = haskey(samples.parameters, name) ?
            Parameter(value, gradient) :
            Parameter(value, gradient, Outers(gradient))
    end
    return parameters
end

"`count` layers for batches of this `size`. Those of the last call serve if they have the same form."
function layers!(prepared::PreparedProgram{T}, samples, count, size, sparse, reversible) where {T}
    check_fit(prepared.program, samples.constraints, samples.count)
    layers = reversible ? prepared.reversing : prepared.solving
    if length(layers) != count || !fits(layers[1], samples, size, sparse)
        empty!(layers)
        foreach(_ -> push!(layers, Layer(prepared, samples, size, sparse, reversible)), 1:count)
    end
    for layer in layers
        front = layer.front
        layer.data = samples
        layer.z, layer.z_before = samples.z, 0
        if front !== nothing
            front.batch.source = samples.x::Inputs{T}
        end
    end
    return layers
end

function fits(layer::Layer{T}, samples::Samples{T}, size::Int, sparse::Bool) where {T}
    (; front, data) = layer
    return capacity(layer) == size &&
        (front === nothing ? samples.x === nothing : front.batch.sparse == sparse) &&
        input_count(data) == input_count(samples) &&
        Base.size(data.z, 1) == Base.size(samples.z, 1) &&
        map(isempty, arrays(data.constraints)) == map(isempty, arrays(samples.constraints)) &&
        same_sizes(data.parameters, samples.parameters)
end

"The names and lengths of the parts of a sample's state, in their order."
function state_parts(prepared::PreparedProgram{T}, samples::Samples{T}) where {T}
    (; y, parts) = Layer(prepared, samples, 1, true, false).workspaces[1]
    return pushfirst!(copy(parts), :variables => length(y))
end
