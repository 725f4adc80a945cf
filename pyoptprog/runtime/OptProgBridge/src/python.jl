# The part of Python's stable C interface that conversion needs. All of it requires the GIL.

const PyPtr = Ptr{Cvoid}

"A Python exception is set, and is the one to report."
struct PythonError <: Exception end

struct Buffer
    data::Ptr{Cvoid}
    owner::PyPtr
    bytes::Int
    itemsize::Int
    readonly::Cint
    ndim::Cint
    format::Ptr{UInt8}
    shape::Ptr{Int}
    strides::Ptr{Int}
    suboffsets::Ptr{Int}
    internal::Ptr{Cvoid}
end

const SIGNATURES = (
    Py_DecRef = (PyPtr,) => Cvoid,
    Py_IncRef = (PyPtr,) => Cvoid,
    PyBool_FromLong = (Clong,) => PyPtr,
    PyBuffer_Release = (Ref{Buffer},) => Cvoid,
    PyDict_GetItemString = (PyPtr, Cstring) => PyPtr,
    PyDict_New = () => PyPtr,
    PyDict_Next = (PyPtr, Ref{Int}, Ref{PyPtr}, Ref{PyPtr}) => Cint,
    PyDict_SetItemString = (PyPtr, Cstring, PyPtr) => Cint,
    PyErr_Occurred = () => PyPtr,
    PyErr_SetObject = (PyPtr, PyPtr) => Cvoid,
    PyEval_RestoreThread = (Ptr{Cvoid},) => Cvoid,
    PyEval_SaveThread = () => Ptr{Cvoid},
    PyFloat_AsDouble = (PyPtr,) => Cdouble,
    PyFloat_FromDouble = (Cdouble,) => PyPtr,
    PyList_New = (Int,) => PyPtr,
    PyList_SetItem = (PyPtr, Int, PyPtr) => Cint,
    PyLong_AsLongLong = (PyPtr,) => Clonglong,
    PyLong_FromLongLong = (Clonglong,) => PyPtr,
    PyObject_CallObject = (PyPtr, PyPtr) => PyPtr,
    PyObject_GetBuffer = (PyPtr, Ref{Buffer}, Cint) => Cint,
    PyObject_IsTrue = (PyPtr,) => Cint,
    PyObject_Type = (PyPtr,) => PyPtr,
    PySequence_GetItem = (PyPtr, Int) => PyPtr,
    PySequence_Size = (PyPtr,) => Int,
    PyTuple_New = (Int,) => PyPtr,
    PyTuple_SetItem = (PyPtr, Int, PyPtr) => Cint,
    PyUnicode_AsUTF8AndSize = (PyPtr, Ref{Int}) => Ptr{UInt8},
    PyUnicode_DecodeUTF8 = (Ptr{UInt8}, Int, Cstring) => PyPtr,
)
const FUNCTION_NAMES = collect(Symbol, keys(SIGNATURES))
const FUNCTIONS = fill(C_NULL, length(SIGNATURES))

for (index, (name, (types, result))) in enumerate(pairs(SIGNATURES))
    names = [Symbol(:argument, position) for position in eachindex(types)]
    @eval $name($(names...)) = ccall(FUNCTIONS[$index], $result, ($(types...),), $(names...))
end

"The objects of `conversion.OBJECTS` in Python, which keeps them alive."
mutable struct Objects
    none::PyPtr
    bool::PyPtr
    int::PyPtr
    float::PyPtr
    str::PyPtr
    list::PyPtr
    tuple::PyPtr
    dict::PyPtr
    ndarray::PyPtr
    empty::PyPtr
    simplify::PyPtr
    look_up::PyPtr
    value_error::PyPtr
    memory_error::PyPtr
    julia_error::PyPtr
    Objects() = new()
end

const PYTHON = Objects()

function bind_python(library::Ptr{Cvoid}, objects::PyPtr)
    for (index, name) in enumerate(FUNCTION_NAMES)
        FUNCTIONS[index] = dlsym(library, name)
    end
    for index in 1:fieldcount(Objects)
        setfield!(PYTHON, index, PyDict_GetItemString(objects, String(fieldname(Objects, index))))
    end
end

checked(pointer::Ptr) = pointer == C_NULL ? throw(PythonError()) : pointer
checked(value::Number) = value == -1 && PyErr_Occurred() != C_NULL ? throw(PythonError()) : value

retain(object::PyPtr) = (Py_IncRef(object); object)

function python_type(object::PyPtr)
    type = PyObject_Type(object)
    Py_DecRef(type)
    return type
end

"Call `callable` with the tuple `arguments`, whose reference this takes over."
function call_python(callable::PyPtr, arguments::PyPtr)
    result = PyObject_CallObject(callable, arguments)
    Py_DecRef(arguments)
    return checked(result)
end

const CONTIGUOUS_WITH_FORMAT = Cint(0x3c)

"Call `use` with the buffer of a C-contiguous array. Only `data` stays valid afterwards."
function with_buffer(use::F, array::PyPtr) where {F}
    request = Ref{Buffer}()
    checked(PyObject_GetBuffer(array, request, CONTIGUOUS_WITH_FORMAT))
    try
        return use(request[])
    finally
        PyBuffer_Release(request)
    end
end

"Take the GIL back. Julia's collector must not wait for a thread that is waiting for the GIL."
function restore_gil(thread::Ptr{Cvoid})
    restore = FUNCTIONS[RESTORE_THREAD]
    state = ccall(:jl_gc_safe_enter, Int8, ())
    ccall(restore, Cvoid, (Ptr{Cvoid},), thread)
    ccall(:jl_gc_safe_leave, Cvoid, (Int8,), state)
end

const RESTORE_THREAD = findfirst(==(:PyEval_RestoreThread), FUNCTION_NAMES)
