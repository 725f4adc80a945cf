"A program with the work on its shared data done. It serves one call at a time."
abstract type Prepared{T} end

"""
`padded` has the shared parameters as the kernels read them. The layers of the last call in each
direction are kept, for the next one with rows of the same form.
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

Do the work that depends only on `shared`, the named arrays that all rows have in common, for
`solve` and `pullback` in the precision `T`. If these arrays change, call `reload!` before either.
"""
prepare(program::Program, shared) = prepare(program, shared, Float64)

function prepare(program::Program, shared, ::Type{T}) where {T}
    @nospecialize program shared
    arrays, padded = invokelatest(Shared{T}, shared)::Shared{T}, Dict{Symbol, Matrix{T}}()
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

"The numbers of inputs, variables and terms, once `rows` are known to fit the shared data."
function dimensions(prepared::PreparedProgram{T}, rows::Rows{T}) where {T}
    B, params = prepared.shared.B, copy(prepared.shared.parameters)
    rows.x === nothing || B !== nothing || throw(ArgumentError("the parameter B is missing"))
    terms, inputs = rows.x === nothing ? (size(rows.z, 1), 0) : extent(B)
    for (name, array) in rows.parameters
        name === :B && throw(ArgumentError("B is always shared: give each row its z instead"))
        haskey(params, name) && throw(ArgumentError("$name is both shared and row data"))
        params[name] = zeros(T, extent(array))
    end
    extent(get!(() -> zeros(T, terms), params, :b))::Dims{2} == (terms, 1) ||
        throw(DimensionMismatch("b must have one entry for each row of B"))
    return inputs, invokelatest(variables, prepared.program, params)::Int, terms
end

variable_count(prepared::PreparedProgram{T}, rows::Rows{T}) where {T} = dimensions(
    prepared,
    rows,
)[2]

"""
    Layer(prepared, rows, capacity, sparse, reversible; features)

A layer for batches of up to `capacity` of `rows`, which reads the first `features` of their
inputs. One that is not `reversible` serves one thread, and has one chunk.
"""
function Layer(
    prepared::PreparedProgram{T},
    rows::Rows{T},
    capacity::Int,
    sparse::Bool,
    reversible::Bool;
    features::Int = input_count(rows),
) where {T}
    (; program, weights) = prepared
    x, (inputs, n, terms) = rows.x, dimensions(prepared, rows)
    inputs == features || throw(DimensionMismatch("B takes $inputs inputs, not $features"))
    outputs = n - hidden(program)::Int
    min(terms, outputs) > 0 && (x === nothing || inputs > 0) ||
        throw(ArgumentError("a program needs terms, inputs and outputs"))

    entries = sum(length, values(prepared.padded); init = 0)
    count = reversible ? chunk_count(capacity, max(entries, 1)) : 1
    workspaces, solvers = Workspace{T}[], Solver{T}[]
    for _ in 1:count
        push!(workspaces, Workspace(own_parameters(prepared, rows, terms, reversible), terms, n))
        push!(solvers, solver(program, last(workspaces)))
    end

    height, slots = cld(terms, panel_height(T)) * panel_height(T), reversible ? capacity : 0
    # A further cache line keeps the columns out of each other's cache sets.
    height += 64 ÷ sizeof(T)
    Z, V, none = zeros(T, height, capacity), zeros(T, height, slots), zeros(T, 0, 0)
    front = x === nothing ?
        nothing :
        Affine(weights::InputWeights{T}, Batch(x, inputs, capacity, sparse), Z, V)
    return Layer{T}(
        program,
        outputs,
        blind_terms(program)::Int,
        front,
        workspaces,
        solvers,
        Z,
        V,
        zeros(T, n + length(workspaces[1].saved), capacity),
        Vector{Outcome{T}}(undef, capacity),
        fill(REVERSED, slots),
        Int[],
        rows,
        Rows{T}(),
        rows.z,
        0,
        Limits{T}(0, 0),
        none,
        zeros(T, outputs, slots),
    )
end

input_count(rows::Rows) = rows.x === nothing ? 0 : size(rows.x::Inputs, 1)

"A chunk's parameters: the shared values, room for a row's own, and gradients if it reverses."
function own_parameters(
    prepared::PreparedProgram{T},
    rows::Rows{T},
    terms::Int,
    reversible::Bool,
) where {T}
    values = copy(prepared.padded)
    for (name, array) in rows.parameters
        values[name] = zeros(T, padded(T, size(array, 1)), size(array, 2))
    end
    get!(() -> zeros(T, padded(T, terms), 1), values, :b)
    parameters = Dict{Symbol, Parameter{T}}()
    for (name, value) in values
        gradient = reversible ? zero(value) : zeros(T, 0, 0)
        parameters[name] = haskey(rows.parameters, name) ?
            Parameter(value, gradient) :
            Parameter(value, gradient, Outers(gradient))
    end
    return parameters
end

"`count` layers on `rows`: those of the last call, if they have the form that new ones would."
function layers!(
    prepared::PreparedProgram{T},
    rows::Rows{T},
    count::Int,
    size::Int,
    sparse::Bool,
    reversible::Bool,
) where {T}
    check_fit(prepared.program, rows.limits, rows.count)
    layers = reversible ? prepared.reversing : prepared.solving
    if length(layers) != count || !fits(layers[1], rows, size, sparse)
        empty!(layers)
        foreach(_ -> push!(layers, Layer(prepared, rows, size, sparse, reversible)), 1:count)
    end
    for layer in layers
        front = layer.front
        layer.data, layer.z, layer.z_before = rows, rows.z, 0
        front === nothing || (front.batch.source = rows.x::Inputs{T})
    end
    return layers
end

function fits(layer::Layer{T}, rows::Rows{T}, size::Int, sparse::Bool) where {T}
    (; front, data) = layer
    return capacity(layer) == size &&
        (front === nothing ? rows.x === nothing : front.batch.sparse == sparse) &&
        input_count(data) == input_count(rows) &&
        Base.size(data.z, 1) == Base.size(rows.z, 1) &&
        map(isempty, arrays(data.limits)) == map(isempty, arrays(rows.limits)) &&
        same_sizes(data.parameters, rows.parameters)
end

"The names and lengths of the parts of a row's state, in their order."
function state_parts(prepared::PreparedProgram{T}, rows::Rows{T}) where {T}
    (; y, parts) = Layer(prepared, rows, 1, true, false).workspaces[1]
    return pushfirst!(copy(parts), :variables => length(y))
end
