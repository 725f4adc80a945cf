# What `prepare` made for recent calls, so that a training loop does not allocate it at every step.
# Each call reads every value anew, so nothing here can go stale.

"What one form of request has `prepared`, with the most `bytes` that a call on it has allocated."
struct Kept
    key::String # it stands for the programs, the sizes and the precision
    prepared::Any
    bytes::Int
end

"Oldest first."
const KEPT = Kept[]
const MOST_KEPT = 16

"The older entries go once all take more than this share of the machine's memory."
const KEPT_SHARE = 16

"""
Call `action` with `renew(kept)`, where `kept` is what that gave for the last request with this
`key`, or `nothing`. It is out of the cache meanwhile, because a signal handler may make a call of
its own, and an error leaves it out. The latest entry stays whatever its size.
"""
function with_kept(action::F, renew::G, key::String) where {F, G}
    before = Base.gc_bytes()
    position = findlast(entry -> entry.key == key, KEPT)
    last_time = position === nothing ? Kept(key, nothing, 0) : popat!(KEPT, position)
    prepared = renew(last_time.prepared)
    result = invokelatest(action, prepared)
    push!(KEPT, Kept(key, prepared, max(last_time.bytes, Base.gc_bytes() - before)))
    position === nothing && drop_oldest!()
    return result
end

function drop_oldest!()
    most_bytes = Int(Sys.total_memory()) ÷ KEPT_SHARE
    while length(KEPT) > MOST_KEPT ||
            length(KEPT) > 1 && sum(entry -> entry.bytes, KEPT) > most_bytes
        popfirst!(KEPT)
    end
    return nothing
end

"Call `action` with the request's layers, prepared."
function with_prepared(action::F, request::Named, ::Type{T}) where {F, T}
    all = layers(request)
    arrays = Shared{T}[shared(T, layer, "params") for layer in all]
    function renew(@nospecialize(kept))
        if kept !== nothing
            invokelatest(OptProg.reload!, kept, whole(arrays))
            return kept
        end
        each = Prepared{T}[
            invokelatest(OptProg.prepare, program(all[index]), arrays[index], T)::Prepared{T}
            for index in eachindex(all)
        ]
        return length(each) == 1 ? each[1] : PreparedStack{T}(each)
    end
    return with_kept(action, renew, request["key"]::String)
end
