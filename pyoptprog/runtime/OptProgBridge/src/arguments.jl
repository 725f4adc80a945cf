# fatou-ignore-file discouraged-function: Python owns this memory, and the call keeps it alive
# From Python to Julia. `held` collects the references to drop after the call, so that no other
# Python thread can free an array while Julia works on it.

function from_python(object::PyPtr, held::Vector{PyPtr})
    type = python_type(object)
    type == PYTHON.ndarray && return shared_array(object, held)
    type == PYTHON.float && return PyFloat_AsDouble(object)
    type == PYTHON.int && return Int(checked(PyLong_AsLongLong(object)))
    type == PYTHON.str && return read_string(object)
    type == PYTHON.bool && return PyObject_IsTrue(object) == 1
    (type == PYTHON.list || type == PYTHON.tuple) && return read_sequence(object, held)
    type == PYTHON.dict && return read_dict(object, held)
    object == PYTHON.none && return nothing
    arguments = checked(PyTuple_New(1))
    PyTuple_SetItem(arguments, 0, retain(object))
    push!(held, call_python(PYTHON.simplify, arguments))
    return from_python(held[end], held)
end

function read_string(object::PyPtr)
    bytes = Ref(0)
    text = checked(PyUnicode_AsUTF8AndSize(object, bytes))
    return unsafe_string(text, bytes[])
end

function read_sequence(object::PyPtr, held::Vector{PyPtr})
    items = Vector{Any}(undef, checked(PySequence_Size(object)))
    for index in eachindex(items)
        push!(held, checked(PySequence_GetItem(object, index - 1)))
        items[index] = from_python(held[end], held)
    end
    return items
end

function read_dict(object::PyPtr, held::Vector{PyPtr})
    entries = Dict{String, Any}()
    position, key, value = Ref(0), Ref(C_NULL), Ref(C_NULL)
    while PyDict_Next(object, position, key, value) != 0
        name = read_string(key[])
        store!(entries, name, from_python(value[], held))
    end
    return entries
end

# Unspecialised, or every type of value would compile its own `setindex!` on first use.
function store!(entries::Dict{String, Any}, name::String, @nospecialize(value))
    invoke(setindex!, Tuple{Dict{String, Any}, Any, String}, entries, value, name)
    return nothing
end

function shared_array(object::PyPtr, held::Vector{PyPtr})
    push!(held, retain(object))
    return with_buffer(wrap, object)
end

function wrap(buffer::Buffer)
    code = Char(unsafe_load(buffer.format))
    code == 'd' && return wrap(Float64, buffer)
    code == 'f' && return wrap(Float32, buffer)
    code == '?' && return wrap(Bool, buffer)
    code in ('i', 'l', 'q') &&
        return buffer.itemsize == 8 ? wrap(Int64, buffer) : wrap(Int32, buffer)
    throw(ArgumentError(
        "an array must be aligned and hold native float32, float64, int32, int64 or " *
            "bool, not the buffer format '$(unsafe_string(buffer.format))'",
    ))
end

function wrap(::Type{T}, buffer::Buffer) where {T}
    buffer.ndim == 1 && return wrap(T, buffer, Val(1))
    buffer.ndim == 2 && return wrap(T, buffer, Val(2))
    buffer.ndim == 3 && return wrap(T, buffer, Val(3))
    return invokelatest(wrap, T, buffer, Val(Int(buffer.ndim)))
end

function wrap(::Type{T}, buffer::Buffer, ::Val{N}) where {T, N}
    dimensions = ntuple(axis -> unsafe_load(buffer.shape, N + 1 - axis), Val(N))
    return unsafe_wrap(Array, Ptr{T}(buffer.data), dimensions)
end
