const PACKAGE = Ref{Module}()
const TARGETS = Dict{String, Any}()

"The function at a dotted path under OptProg, or under this module if the path starts with a dot."
function resolve(name::String)
    target = startswith(name, '.') ? (@__MODULE__) : PACKAGE[]
    for part in split(name, '.'; keepempty = false)
        target = invokelatest(getglobal, target, Symbol(part))
    end
    return target
end

function without_gil(name::String, arguments::Vector{Any})
    haskey(TARGETS, name) || store!(TARGETS, name, resolve(name))
    target, thread = TARGETS[name], PyEval_SaveThread()
    try
        # This module's own functions never stop, and `serve` runs beside all other calls.
        startswith(name, '.') && return invokelatest(target, arguments...)
        return supervised(target, arguments, thread)
    finally
        restore_gil(thread)
    end
end

"What Python calls, holding the GIL: a new reference, or null with an exception set."
function call(name::PyPtr, arguments::PyPtr)::PyPtr
    held = sizehint!(PyPtr[], 64)
    try
        return to_python(without_gil(read_string(name), read_sequence(arguments, held)))::PyPtr
    catch exception
        exception isa PythonError || invokelatest(raise, exception)
        return C_NULL
    finally
        foreach(Py_DecRef, held)
    end
end

function raise(type::PyPtr, message::String)
    text = to_python(message)
    PyErr_SetObject(type, text)
    Py_DecRef(text)
end

function raise(exception::Union{ArgumentError, DimensionMismatch})
    return raise(PYTHON.value_error, String(exception.msg)::String)
end

raise(::OutOfMemoryError) = raise(PYTHON.memory_error, "Julia ran out of memory")
raise(exception::TaskFailedException) = raise(exception.task.result)
raise(exception::CompositeException) = raise(first(exception))

function raise(@nospecialize(exception))
    message = try
        frames = get(ENV, "PYOPTPROG_DEBUG", "") == "" ? () : (catch_backtrace(),)
        sprint(showerror, exception, frames...; context = :limit => true)
    catch
        # An exception that escaped to Python's stack would abort the process.
        string(typeof(exception))
    end
    return raise(PYTHON.julia_error, message)
end
