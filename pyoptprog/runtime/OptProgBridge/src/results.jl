# From Julia to Python. Every method returns a new reference. Containers are not specialised on,
# so that a new shape of result compiles nothing.

const DTYPES = IdDict{Type, String}(
    Float64 => "float64",
    Float32 => "float32",
    Int64 => "int64",
    UInt8 => "uint8",
    Bool => "bool",
)
const Element = Union{keys(DTYPES)...}

to_python(::Nothing) = retain(PYTHON.none)
to_python(value::Bool) = PyBool_FromLong(value)
to_python(value::Integer) = checked(PyLong_FromLongLong(value))
to_python(value::AbstractFloat) = checked(PyFloat_FromDouble(value))
to_python(value::Symbol) = to_python(String(value))
to_python(text::String) = checked(PyUnicode_DecodeUTF8(text, sizeof(text), "replace"))
to_python(@nospecialize(value)) = error("a $(typeof(value)) cannot be returned to Python")

to_python(items::Vector{Any}) = filled(PyList_New(length(items)), PyList_SetItem, items)

function to_python(@nospecialize(entries::NamedTuple))
    names = typeof(entries).parameters[1]::Tuple
    return python_dict(String[String(name::Symbol) for name in fields(names)], fields(entries))
end

function to_python(entries::AbstractDict)
    return python_dict(String[String(key) for key in keys(entries)], collect(Any, values(entries)))
end

to_python(array::AbstractArray{<:Element}) = python_array(convert(Array, array))

function python_array(array::Array{T}) where {T}
    shape = Any[size(array, axis) for axis in ndims(array):-1:1]
    arguments = filled(PyTuple_New(2), PyTuple_SetItem, Any[shape, DTYPES[T]])
    copy = call_python(PYTHON.empty, arguments)
    with_buffer(copy) do buffer
        GC.@preserve array unsafe_copyto!(Ptr{T}(buffer.data), pointer(array), length(array))
    end
    return copy
end

Base.@nospecializeinfer function fields(@nospecialize(value))
    items = Vector{Any}(undef, nfields(value))
    for index in eachindex(items)
        items[index] = getfield(value, index)
    end
    return items
end

function filled(container::PyPtr, set_item::F, items::Vector{Any}) where {F}
    checked(container)
    try
        for (index, item) in enumerate(items)
            set_item(container, index - 1, to_python(item)::PyPtr)
        end
    catch
        Py_DecRef(container)
        rethrow()
    end
    return container
end

function python_dict(names::Vector{String}, items::Vector{Any})
    dict = checked(PyDict_New())
    try
        for index in eachindex(names)
            value = to_python(items[index])::PyPtr
            status = PyDict_SetItemString(dict, names[index], value)
            Py_DecRef(value)
            checked(status)
        end
    catch
        Py_DecRef(dict)
        rethrow()
    end
    return dict
end
