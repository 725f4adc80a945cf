# A team made of the host program's OpenMP threads. They spin for milliseconds after each of
# PyTorch's operations, so threads of our own would find the cores taken for all of a short call.

"The address of the runtime's `GOMP_parallel`, or null, and the size of its team."
struct OpenMP
    launch::Ptr{Cvoid}
    threads::Int
end

const LENT = Ref(OpenMP(C_NULL, 0))

"Call `f`, whose teams then use the threads of `openmp`."
function lending(f::F, openmp::OpenMP) where {F}
    before, LENT[] = LENT[], openmp
    try
        return f()
    finally
        LENT[] = before
    end
end

# Julia never frees what it allocates for a visiting thread, and a runtime may keep replacing its own.
const MOST_VISITORS = 512

can_borrow() = LENT[].threads > 1 && Threads.maxthreadid() < Threads.nthreads() + MOST_VISITORS

mutable struct Loan
    const team::Team
    const body::Any
    const caller::Task
    @atomic arrived::Int
    result::Any
    failure::Any
end

"What each lent thread runs. No exception may pass through the runtime."
function visit(address::Ptr{Cvoid})
    # fatou-ignore discouraged-function: `with_lent_threads` keeps the loan alive
    loan = unsafe_pointer_to_objref(address)::Loan
    if current_task() === loan.caller
        try
            loan.result = invokelatest(lead, loan.body, loan.team)
        catch failure
            loan.failure = failure
        end
    else
        worker = @atomic loan.arrived += 1
        worker <= length(loan.team.shares) && serve(loan.team, worker)
    end
    return nothing
end

function with_lent_threads(@nospecialize(f), team::Team)
    loan = Loan(team, f, current_task(), 1, nothing, nothing)
    GC.@preserve loan launch(
        LENT[],
        @cfunction(visit, Cvoid, (Ptr{Cvoid},)),
        pointer_from_objref(loan),
    )
    loan.failure === nothing || throw(loan.failure)
    return loan.result
end

# The caller waits in there for the other threads, one of which may be waiting to collect garbage.
# The whole team is asked for, because the runtime ends the threads that a smaller one leaves out.
@noinline function launch(openmp::OpenMP, callback::Ptr{Cvoid}, loan::Ptr{Cvoid})
    (; launch, threads) = openmp
    count = threads % Cuint
    state = ccall(:jl_gc_safe_enter, Int8, ())
    ccall(launch, Cvoid, (Ptr{Cvoid}, Ptr{Cvoid}, Cuint, Cuint), callback, loan, count, Cuint(0))
    ccall(:jl_gc_safe_leave, Cvoid, (Int8,), state)
    return nothing
end
