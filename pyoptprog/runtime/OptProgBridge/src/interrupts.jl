# Letting Python handle its signals in the middle of a call. OptProg asks `should_stop` wherever it
# can stop, from any of its threads.

const NANOSECONDS_BETWEEN_LOOKS = UInt64(50_000_000)

"The call in progress. Once it is `stopped`, the exception that Python raised is waiting."
mutable struct Visit
    const caller::Task
    const thread::Ptr{Cvoid}
    next_look::UInt64
    @atomic stopped::Bool
end

Visit(thread::Ptr{Cvoid}) = Visit(
    current_task(),
    thread,
    time_ns() + NANOSECONDS_BETWEEN_LOOKS,
    false,
)

const VISIT = Ref{Union{Nothing, Visit}}(nothing)

function should_stop()
    visit = VISIT[]
    visit === nothing && return false
    (@atomic visit.stopped) && return true
    current_task() === visit.caller && time_ns() > visit.next_look || return false
    # A signal handler is the user's code, and computes in the user's floating-point mode.
    flushing = get_zero_subnormals()
    set_zero_subnormals(false)
    restore_gil(visit.thread)
    answer = PyObject_CallObject(PYTHON.look_up, C_NULL)
    Py_DecRef(answer)
    PyEval_SaveThread()
    set_zero_subnormals(flushing)
    visit.next_look = time_ns() + NANOSECONDS_BETWEEN_LOOKS
    return @atomic visit.stopped = answer == C_NULL
end

"Call `target`. If Python raised an exception meanwhile, that is the outcome, however this ended."
function supervised(@nospecialize(target), arguments::Vector{Any}, thread::Ptr{Cvoid})
    outer, visit = VISIT[], Visit(thread)
    VISIT[] = visit
    try
        return invokelatest(target, arguments...)
    finally
        VISIT[] = outer
        (@atomic visit.stopped) && throw(PythonError())
    end
end
