# A work-stealing pool of threads that spin for the length of a call. A training step has several
# phases of about 100 µs, and waking a sleeping thread for each would cost as much as it saves.

"The items `first:last` that are yet to start, packed as `first << 32 | last` to update atomically."
mutable struct WorkQueue
    @atomic range::Int64
    const padding::NTuple{15, Int64} # against false sharing
end

mutable struct ThreadPool
    const queues::Vector{WorkQueue}
    const common::WorkQueue
    kernel::Any
    subject::Any
    failure::Any
    @atomic unfinished::Int
    @atomic stopped::Bool
end

const NO_ITEMS = Int64(1) << 32 # the range 1:0

WorkQueue() = WorkQueue(NO_ITEMS, ntuple(Returns(0), Val(15)))

function assign!(queue::WorkQueue, items::UnitRange{Int})
    return @atomic queue.range = Int64(first(items)) << 32 | last(items)
end

"""
    with_pool(f, size)

Call `f(pool)` with up to `size` threads, the caller's among them. The caller never waits for a
worker that holds no item, so a thread that starts late, or never, cannot block it.
"""
function with_pool(f::F, size::Int) where {F}
    queues = [WorkQueue() for _ in 1:min(size, Threads.nthreads())]
    pool = ThreadPool(queues, WorkQueue(), nothing, nothing, nothing, 0, false)
    length(queues) > 1 && can_borrow() && return with_lent_threads(f, pool)
    foreach(worker -> enlist(pool, worker), 2:length(queues))
    return run_as_caller(f, pool)
end

@noinline function run_as_caller(f::F, pool::ThreadPool) where {F}
    try
        return without_subnormals(() -> f(pool))
    finally
        @atomic pool.stopped = true
    end
end

# Adam's averages and the tails of `exp` pass through subnormal numbers, which are slow.
function without_subnormals(f)
    before = get_zero_subnormals()
    set_zero_subnormals(true)
    try
        return f()
    finally
        set_zero_subnormals(before)
    end
end

"""
    parallel(kernel, pool, subject, count, others = 0)

Call `kernel(subject, item, worker)` for each item of `1:(count + others)`. A worker gets the same
part of the first `count` in every phase, since its cache still holds their data, and steals from
other workers once it is done. The `others` belong to no worker, and are started first.
"""
function parallel(kernel::F, pool::ThreadPool, subject, count::Int, others::Int = 0) where {F}
    workers = length(pool.queues)
    if workers == 1 || count + others == 1
        foreach(item -> kernel(subject, item, 1), 1:(count + others))
        return nothing
    end
    pool.kernel, pool.subject = kernel, subject
    @atomic pool.unfinished = count + others
    assign!(pool.common, (count + 1):(count + others))
    for (worker, queue) in enumerate(pool.queues)
        assign!(queue, portion(count, workers, worker))
    end
    idle = 0
    while (@atomic pool.unfinished) > 0
        idle = run_item!(pool, 1) ? 0 : pause(idle)
        # Only the caller can poll for an interrupt, which a worker on a long sample must learn of.
        idle > SPINS && should_stop()
    end
    pool.failure === nothing || throw(pool.failure)
    return nothing
end

"Part `index` of `1:count`, when that is cut into `parts` nearly equal ranges."
function portion(count::Int, parts::Int, index::Int)
    return ((index - 1) * count ÷ parts + 1):(index * count ÷ parts)
end

enlist(pool::ThreadPool, worker::Int) = Threads.@spawn run_as_worker(pool, worker)

function run_as_worker(pool::ThreadPool, worker::Int)
    return without_subnormals() do
        idle = 0
        while !(@atomic pool.stopped)
            idle = run_item!(pool, worker) ? 0 : pause(idle)
        end
    end
end

"Run one item, from the common queue, the worker's own, or another's. Return whether there was one."
function run_item!(pool::ThreadPool, worker::Int)
    (; queues, common) = pool
    for offset in 0:length(queues)
        queue = offset == 0 ? common : queues[mod1(worker + offset - 1, length(queues))]
        item = claim!(queue, offset <= 1)
        item == 0 && continue
        try
            # The phase cannot end while this item is open, so both fields still belong to it.
            pool.failure === nothing && pool.kernel(pool.subject, item, worker)
        catch failure
            pool.failure = failure
        end
        @atomic pool.unfinished -= 1
        return true
    end
    return false
end

"Take an item, or return 0 if there is none. The owner takes the first, and a thief the last."
function claim!(queue::WorkQueue, own::Bool)
    while true
        range = @atomic queue.range
        first, last = range >> 32, range & 0xffffffff
        first > last && return 0
        rest = own ? range + NO_ITEMS : range - 1
        (@atomicreplace queue.range range => rest).success && return Int(own ? first : last)
    end
end

const SPINS = 2000

"Wait briefly after `idle` attempts that found no work, and return the new count."
function pause(idle::Int)
    GC.safepoint()
    if idle < SPINS
        ccall(:jl_cpu_pause, Cvoid, ())
    else
        # On a busy machine the thread that holds the last item may need this core.
        @static Sys.iswindows() ?
            ccall(:SwitchToThread, stdcall, Cint, ()) :
            ccall(:sched_yield, Cint, ())
    end
    return idle + 1
end
