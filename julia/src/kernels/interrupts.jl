# Stopping a long call. A host program such as Python sees Ctrl-C only while its own code runs,
# so every loop that can last gives it that chance. In plain Julia these functions do nothing.

"A C callback `() -> Bool` that says whether to stop, or null. It limits its own rate of polling."
const SUPERVISOR = Ref(C_NULL)

supervise(callback::Ptr{Cvoid}) = (SUPERVISOR[] = callback; nothing)

@noinline should_stop() = SUPERVISOR[] != C_NULL && ccall(SUPERVISOR[], Bool, ())

"""
    checkpoint()
    checkpoint(entries)

Throw an `InterruptException` if the supervisor asks to stop. Asking reads the clock, so an inner
loop passes the number of `entries` that it processes, and a small loop skips the check.
"""
@noinline checkpoint() = should_stop() ? throw(InterruptException()) : nothing
@inline checkpoint(entries::Int) = entries > 2^14 ? checkpoint() : nothing
