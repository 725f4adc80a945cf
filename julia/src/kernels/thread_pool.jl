# Threads that stay awake for the length of a call. A training step has several phases of about
# 100 µs, and waking a sleeping thread for each would cost as much as it saves.

"The items that one worker has yet to start: `first << 32 | last`."
mutable struct Share
    @atomic range::Int64
    const spacing::NTuple{15, Int64} # keeps two shares off one cache line
end

mutable struct Team
    const shares::Vector{Share}
    const common::Share
    kernel::Any
    subject::Any
    failure::Any
    @atomic unfinished::Int
    @atomic dismissed::Bool
end

const NO_ITEMS = Int64(1) << 32

Share() = Share(NO_ITEMS, ntuple(Returns(0), Val(15)))

function offer!(share::Share, items::UnitRange{Int})
    return @atomic share.range = Int64(first(items)) << 32 | last(items)
end

"""
    with_team(f, size)

Call `f(team)` with up to `size` threads, the caller's among them. The caller never waits for a
worker that holds no item, so a thread that starts late, or never, costs only its help.
"""
function with_team(f::F, size::Int) where {F}
    shares = [Share() for _ in 1:min(size, Threads.nthreads())]
    team = Team(shares, Share(), nothing, nothing, nothing, 0, false)
    length(shares) > 1 && can_borrow() && return with_lent_threads(f, team)
    foreach(worker -> enlist(team, worker), 2:length(shares))
    return lead(f, team)
end

@noinline function lead(f::F, team::Team) where {F}
    try
        return without_subnormals(() -> f(team))
    finally
        @atomic team.dismissed = true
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
    parallel(kernel, team, subject, count, others = 0)

Call `kernel(subject, item, worker)` for each item of `1:(count + others)`. Of the first `count`, a
worker gets the same in every phase, whose data its cache still holds, and takes over others' once
it is done. The `others` belong to no worker, and are started first.
"""
function parallel(kernel::F, team::Team, subject, count::Int, others::Int = 0) where {F}
    workers = length(team.shares)
    if workers == 1 || count + others == 1
        foreach(item -> kernel(subject, item, 1), 1:(count + others))
        return nothing
    end
    team.kernel, team.subject = kernel, subject
    @atomic team.unfinished = count + others
    offer!(team.common, (count + 1):(count + others))
    for (worker, share) in enumerate(team.shares)
        offer!(share, portion(count, workers, worker))
    end
    idle = 0
    while (@atomic team.unfinished) > 0
        idle = work!(team, 1) ? 0 : pause(idle)
        # Only the caller can hear of an interrupt, and the others may be in the middle of a long row.
        idle > SPINS && should_stop()
    end
    team.failure === nothing || throw(team.failure)
    return nothing
end

"Part `index` of `1:count` cut into `parts` nearly equal runs."
portion(count::Int, parts::Int, index::Int) = ((index - 1) * count ÷ parts + 1):(
        index * count ÷ parts
    )

enlist(team::Team, worker::Int) = Threads.@spawn serve(team, worker)

function serve(team::Team, worker::Int)
    return without_subnormals() do
        idle = 0
        while !(@atomic team.dismissed)
            idle = work!(team, worker) ? 0 : pause(idle)
        end
    end
end

function work!(team::Team, worker::Int)
    for offset in 0:length(team.shares)
        share = offset == 0 ?
            team.common :
            team.shares[mod1(worker + offset - 1, length(team.shares))]
        item = claim!(share, offset <= 1)
        item == 0 && continue
        try
            # The phase cannot end while this item is open, so both fields still belong to it.
            team.failure === nothing && team.kernel(team.subject, item, worker)
        catch failure
            team.failure = failure
        end
        @atomic team.unfinished -= 1
        return true
    end
    return false
end

function claim!(share::Share, own::Bool)
    while true
        range = @atomic share.range
        first, last = range >> 32, range & 0xffffffff
        first > last && return 0
        rest = own ? range + NO_ITEMS : range - 1
        (@atomicreplace share.range range => rest).success && return Int(own ? first : last)
    end
end

const SPINS = 2000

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
