# Between Python's plain values and the package's objects.

"The object that `fields` describe. With `own`, it shares no memory with Python."
function build(fields::Named, own::Bool = false)
    kind = fields["kind"]::String
    isdefined(OptProg, Symbol(kind)) || throw(ArgumentError("Julia has no type $kind"))
    type, values = invokelatest(getglobal, OptProg, Symbol(kind)), Any[]
    names = invokelatest(field_names, type)::Vector{String}
    length(fields) == length(names) + 1 && all(name -> haskey(fields, name), names) ||
        throw(ArgumentError(
            "a $kind has the fields $(join(names, ", ")), not $(join(keys(fields), ", "))",
        ))
    for name in names
        value = fields[name]
        value isa Named && (value = build(value, own))
        push!(values, own && value isa Array ? invokelatest(copy, value) : value)
    end
    return invokelatest(type, values...)
end

function field_names(@nospecialize(type))
    return String[String(name::Symbol) for name in fieldnames(type)]
end

"What Python would send for `value`."
describe(value::Union{Number, String, Array{<:Number}}) = value
describe(lists::Vector{Vector{Int}}) = Any[Any[list...] for list in lists]

function describe(object)
    fields = Named(
        String(name) => describe(getfield(object, name))
        for name in propertynames(object)
    )
    fields["kind"] = String(nameof(typeof(object)))
    return fields
end

program(layer::Named) = build(layer["program"]::Named, true)::Program

inputs(X::Matrix) = X
inputs(X::Named) = build(X)

function params(::Type{T}, arrays::Named) where {T}
    named = Params{T}()
    for (name, array) in arrays
        named[Symbol(name)] = array::Array{T}
    end
    return named
end

"A layer's arrays under `key`. With `\"by_rows\"`, its `B` is in NumPy's order and not in Julia's."
function shared(::Type{T}, layer::Named, key::String) where {T}
    parameters = params(T, layer[key]::Named)
    haskey(parameters, :B) || return Shared{T}(nothing, parameters)
    B = pop!(parameters, :B)::Matrix{T}
    return Shared{T}(layer["by_rows"]::Bool ? Transpose(B) : B, parameters)
end

"A single layer stands for itself, and is no stack."
whole(layers::Vector) = length(layers) == 1 ? layers[1] : layers

parts(stack::PreparedStack) = stack.layers
parts(prepared::Prepared{T}) where {T} = Prepared{T}[prepared]
