# A thread pool on the host program's OpenMP threads. They spin for milliseconds after each of
# PyTorch's operations, so Julia's own threads would find the cores busy for all of a short call.

"The address of the runtime's `GOMP_parallel`, or null, and its number of threads."
struct OpenMP
    launch::Ptr{Cvoid}
    threads::Int
end

const HOST_OPENMP = Ref(OpenMP(C_NULL, 0))

"Call `f`, during which every thread pool runs on the threads of `openmp`."
function lending(f::F, openmp::OpenMP) where {F}
    before = HOST_OPENMP[]
    HOST_OPENMP[] = openmp
    try
        return f()
    finally
        HOST_OPENMP[] = before
    end
end

# Julia never frees what it allocates for a foreign thread, and OpenMP may keep making new ones.
const MAX_FOREIGN_THREADS = 512

function can_borrow()
    return HOST_OPENMP[].threads > 1 &&
        Threads.maxthreadid() < Threads.nthreads() + MAX_FOREIGN_THREADS
end

"What the threads of one OpenMP parallel region share. The `caller` runs `body`, and the rest work."
mutable struct ParallelRegion
    const pool::ThreadPool
    const body::Any
    const caller::Task
    @atomic arrived::Int
    result::Any
    failure::Any
end

"The function that each OpenMP thread runs. No exception may unwind through the OpenMP runtime."
function visit(address::Ptr{Cvoid})
    # fatou-ignore discouraged-function: `with_lent_threads` keeps the object alive
    region = unsafe_pointer_to_objref(address)::ParallelRegion
    if current_task() === region.caller
        try
            region.result = invokelatest(run_as_caller, region.body, region.pool)
        catch failure
            region.failure = failure
        end
    else
        worker = @atomic region.arrived += 1
        worker <= length(region.pool.queues) && run_as_worker(region.pool, worker)
    end
    return nothing
end

function with_lent_threads(@nospecialize(f), pool::ThreadPool)
    region = ParallelRegion(pool, f, current_task(), 1, nothing, nothing)
    callback = @cfunction(visit, Cvoid, (Ptr{Cvoid},))
    GC.@preserve region launch(HOST_OPENMP[], callback, pointer_from_objref(region))
    region.failure === nothing || throw(region.failure)
    return region.result
end

# The call is GC-safe, since it waits for the other threads, one of which may be waiting to collect.
# It asks for all threads, because the runtime ends those that a smaller region leaves out.
@noinline function launch(openmp::OpenMP, callback::Ptr{Cvoid}, region::Ptr{Cvoid})
    (; launch, threads) = openmp
    count = threads % Cuint
    state = ccall(:jl_gc_safe_enter, Int8, ())
    ccall(launch, Cvoid, (Ptr{Cvoid}, Ptr{Cvoid}, Cuint, Cuint), callback, region, count, Cuint(0))
    ccall(:jl_gc_safe_leave, Cvoid, (Int8,), state)
    return nothing
end
