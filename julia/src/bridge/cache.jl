# What `prepare` made for recent calls, so that a training loop does not allocate it at every step.
# Only the memory is used again: each call loads every value anew, so nothing here can go stale.

"By the requests' `\"key\"`, which stands for the programs, the sizes and the precision. Oldest first."
const KEPT = Pair{String, Any}[]
const MOST_KEPT = 16

"A call that allocates more than this keeps nothing."
const MOST_BYTES = 2^25

"""
Call `action` with the request's layers, prepared. They are out of the cache meanwhile, because a
signal handler may make a call of its own, and an error leaves them out.
"""
function with_prepared(action::F, request::Named, ::Type{T}) where {F, T}
    key, all, before = request["key"]::String, layers(request), Base.gc_bytes()
    arrays = Shared{T}[shared(T, layer, "params") for layer in all]
    position = findlast(entry -> entry.first == key, KEPT)
    if position === nothing
        each = Prepared{T}[
            invokelatest(OptProg.prepare, program(all[index]), arrays[index], T)::Prepared{T}
            for index in eachindex(all)
        ]
        prepared = length(each) == 1 ? each[1] : PreparedStack{T}(each)
    else
        prepared = popat!(KEPT, position).second
        invokelatest(OptProg.reload!, prepared, whole(arrays))
    end
    result = invokelatest(action, prepared)
    Base.gc_bytes() - before <= MOST_BYTES && push!(KEPT, Pair{String, Any}(key, prepared))
    length(KEPT) > MOST_KEPT && popfirst!(KEPT)
    return result
end
