# Stopping a long call. An embedding program such as Python sees Ctrl-C only while its own code runs,
# so every loop that can last gives it that chance. In plain Julia these functions do nothing.

"A C function without arguments that says whether to stop, or null. It keeps the time itself."
const SUPERVISOR = Ref(C_NULL)

supervise(callback::Ptr{Cvoid}) = (SUPERVISOR[] = callback; nothing)

@noinline should_stop() = SUPERVISOR[] != C_NULL && ccall(SUPERVISOR[], Bool, ())

"""
    checkpoint()
    checkpoint(entries)

Throw an `InterruptException` if the supervisor asks for it. That costs a look at the clock, which
an inner loop skips by passing how many `entries` it sweeps: with few, its caller checks soon enough.
"""
@noinline checkpoint() = should_stop() ? throw(InterruptException()) : nothing
@inline checkpoint(entries::Int) = entries > 2^14 ? checkpoint() : nothing
