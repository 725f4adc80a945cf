# Between Python's plain values and the package's objects.

"The object that `fields` describe. With `own`, it shares no memory with Python."
function build(fields::Named, own::Bool = false)
    kind = fields["kind"]::String
    isdefined(OptProg, Symbol(kind)) || throw(ArgumentError("Julia has no type $kind"))
    type = invokelatest(getglobal, OptProg, Symbol(kind))
    names = invokelatest(field_names, type)::Vector{String}
    if length(fields) != length(names) + 1 || !all(name -> haskey(fields, name), names)
        expected, given = join(names, ", "), join(keys(fields), ", ")
        throw(ArgumentError("a $kind has the fields $expected, not $given"))
    end
    return invokelatest(type, Any[field_value(fields[name], own) for name in names]...)
end

function field_value(@nospecialize(value), own::Bool)
    value isa Named && return build(value, own)
    value isa Vector{Any} && return Any[field_value(entry, own) for entry in value]
    return own && value isa Array ? invokelatest(copy, value) : value
end

function field_names(@nospecialize(type))
    return String[String(name::Symbol) for name in fieldnames(type)]
end

"What Python would send for `value`."
describe(value::Union{Number, String, Array{<:Number}}) = value
describe(lists::Vector{Vector{Int}}) = Any[Any[list...] for list in lists]
describe(objects::Vector{Any}) = Any[describe(object) for object in objects]

function describe(object)
    names = propertynames(object)
    fields = Named(String(name) => describe(getfield(object, name)) for name in names)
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
