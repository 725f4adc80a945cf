# What `prepare` made for recent calls, so that a training loop does not allocate it at every step.
# Each call reads every value anew, so nothing here can go stale.

"By the requests' `\"key\"`, which stands for the programs, the sizes and the precision. Oldest first."
const KEPT = Pair{String, Any}[]
const MOST_KEPT = 16

"A call that allocates more than this keeps nothing."
const MOST_BYTES = 2^25

"""
Call `action` with `renew(kept)`, where `kept` is what that gave for the last request with this
`key`, or `nothing`. It is out of the cache meanwhile, because a signal handler may make a call of
its own, and an error leaves it out.
"""
function with_kept(action::F, renew::G, key::String) where {F, G}
    before = Base.gc_bytes()
    position = findlast(entry -> entry.first == key, KEPT)
    prepared = renew(position === nothing ? nothing : popat!(KEPT, position).second)
    result = invokelatest(action, prepared)
    Base.gc_bytes() - before <= MOST_BYTES && push!(KEPT, Pair{String, Any}(key, prepared))
    length(KEPT) > MOST_KEPT && popfirst!(KEPT)
    return result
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
