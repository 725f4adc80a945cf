# A minibatch, copied out of the data in the form that the panel kernels read.

"Inputs with one sample in each column."
const Inputs{T} = Union{Matrix{T}, SparseRows{T}}

max_nonzeros(X::Matrix, sample::Int) = size(X, 1)
max_nonzeros(X::SparseRows, sample::Int) = length(entries(X, sample))

"Whether `X` is sparse enough for the sparse kernels, judged on up to 64 evenly spaced samples."
mostly_zero(::SparseRows) = true
function mostly_zero(X::Matrix)
    probed = 1:max(cld(size(X, 2), 64), 16):size(X, 2)
    nonzeros = 0
    @inbounds for sample in probed
        @simd for k in axes(X, 1)
            nonzeros += !iszero(X[k, sample])
        end
    end
    return size(X, 1) >= 32 && nonzeros < 0.35 * length(probed) * size(X, 1)
end

struct Entry{T}
    index::Int32
    value::T
end

"Lists of entries: list `i` is `entries[starts[i]:stops[i]]`."
struct Lists{T}
    starts::Vector{Int}
    stops::Vector{Int}
    entries::Vector{Entry{T}}
end

Lists{T}(count::Int) where {T} = Lists{T}(zeros(Int, count), zeros(Int, count), Entry{T}[])

"A sparse product takes the features in runs of this many, which fit the first-level cache."
const RUN = 128

"""
The samples `rows` of `source`. A sample's *slot* is its position in the batch. A dense batch holds
them in the columns of `dense`. A `sparse` one lists the nonzeros `by_sample` and `by_feature`, and
`cuts[run, slot]` is the position in `by_sample` at which that run of features ends.
"""
mutable struct Batch{T}
    source::Inputs{T}
    const features::Int
    const sparse::Bool
    const rows::Vector{Int}
    const dense::Matrix{T}
    const by_sample::Lists{T}
    const cuts::Matrix{Int}
    const by_feature::Lists{T}
    dropout::Float64
    key::UInt64
end

"A batch for up to `capacity` samples, with the first `features` features of `source`."
function Batch(source::Inputs{T}, features::Int, capacity::Int, sparse::Bool) where {T}
    # An odd number of cache lines per sample keeps the samples out of each other's cache sets.
    stride = (cld(features, 16) | 1) * 16
    dense = sparse ? zeros(T, 0, 0) : zeros(T, stride, capacity)
    by_sample, by_feature = Lists{T}(sparse ? capacity : 0), Lists{T}(sparse ? features : 0)
    cuts = zeros(Int, features <= 32 * RUN ? cld(features, RUN) : 1, sparse ? capacity : 0)
    return Batch{T}(source, features, sparse, Int[], dense, by_sample, cuts, by_feature, 0, 0)
end

"Choose the samples that `gather!` will copy."
function select!(batch::Batch, rows::AbstractVector{Int})
    copyto!(resize!(batch.rows, length(rows)), rows)
    batch.sparse || return batch
    next = 1
    for (slot, sample) in enumerate(rows)
        batch.by_sample.starts[slot] = next
        next += max_nonzeros(batch.source, sample)
    end
    length(batch.by_sample.entries) < next && resize!(batch.by_sample.entries, next)
    return batch
end

"SplitMix64's output function: a random number that depends on `key` and `index` alone."
@inline function mix(key::UInt64, index::Integer)
    x = key + (index % UInt64) * 0x9e3779b97f4a7c15
    x = (x ⊻ (x >> 30)) * 0xbf58476d1ce4e5b9
    x = (x ⊻ (x >> 27)) * 0x94d049bb133111eb
    return x ⊻ (x >> 31)
end

"Whether dropout keeps `feature`. The hash has 32 bits, which vectorises on every processor."
@inline function survives(key::UInt32, feature::Integer, threshold::UInt32)
    x = key + (feature % UInt32) * 0x9e3779b9
    x = (x ⊻ (x >> 16)) * 0x85ebca6b
    return (x ⊻ (x >> 13)) * 0xc2b2ae35 >= threshold
end

"How far ahead to prefetch: copying this many short samples takes as long as one load from memory."
const ROWS_AHEAD = 12

"Copy in the sample of `slot`, with dropout. Dense and sparse batches get the same mask."
function gather!(batch::Batch{T}, slot::Int) where {T}
    (; source, features, dense, cuts, by_sample) = batch
    sample = batch.rows[slot]
    key = mix(batch.key, slot) % UInt32
    # Samples come in random order, which the hardware's prefetcher cannot predict.
    coming = batch.rows[min(slot + (features < 128 ? ROWS_AHEAD : 2), end)]
    threshold, scale = floor(UInt32, batch.dropout * 2.0^32), T(1 / (1 - batch.dropout))
    if batch.sparse
        entries, position = by_sample.entries, by_sample.starts[slot]
        stop = position - 1
        fill!(view(cuts, :, slot), stop)
        list_nonzeros!(batch, slot, source, sample, coming)
        @inbounds for run in axes(cuts, 1)
            threshold == 0 && (stop = max(stop, cuts[run, slot]))
            while threshold > 0 && position <= cuts[run, slot]
                (; index, value) = entries[position]
                entries[stop + 1] = Entry(index, value * scale)
                stop += survives(key, index, threshold)
                position += 1
            end
            cuts[run, slot] = stop
        end
        by_sample.stops[slot] = stop
    else
        X = source::Matrix{T}
        prefetch(Raw(X), 1, coming, min(features, 1024))
        copyto!(dense, (slot - 1) * size(dense, 1) + 1, X, (sample - 1) * size(X, 1) + 1, features)
        if threshold > 0
            @inbounds @simd for k in 1:features
                dense[k, slot] *= ifelse(survives(key, k, threshold), scale, zero(T))
            end
        end
    end
    return nothing
end

"Record that the sample's nonzeros up to feature `k` end at position `stop`."
@inline function cut!(cuts::Matrix{Int}, slot::Int, k::Int, stop::Int)
    return @inbounds cuts[min(cld(k, RUN), size(cuts, 1)), slot] = stop
end

"List the nonzeros of one sample of `X` in `slot`, while prefetching the sample that is `coming`."
function list_nonzeros!(batch::Batch{T}, slot::Int, X::Matrix, sample::Int, coming::Int) where {T}
    (; features, cuts, by_sample) = batch
    checkbounds(X, features, sample)
    entries, stop = by_sample.entries, by_sample.starts[slot] - 1
    whole = features ÷ 64 * 64
    @inbounds for before in 0:64:(whole - 1)
        prefetch(Raw(X), before + 1, coming, 64)
        bits = UInt64(0)
        for offset in 0:width(T):63
            bits |= nonzero_bits(X[Lanes{width(T)}(before + offset + 1), sample]) << (offset & 63)
        end
        while bits != 0
            k = before + trailing_zeros(bits) + 1
            entries[stop += 1] = Entry(k % Int32, X[k, sample])
            bits &= bits - 1
        end
        cut!(cuts, slot, before + 64, stop)
    end
    @inbounds for k in (whole + 1):features
        entries[stop + 1] = Entry(k % Int32, X[k, sample])
        stop += !iszero(X[k, sample])
    end
    return cut!(cuts, slot, features, stop)
end

function list_nonzeros!(batch::Batch, slot::Int, X::SparseRows, sample::Int, ::Int)
    (; features, cuts, by_sample) = batch
    entries, stop = by_sample.entries, by_sample.starts[slot] - 1
    for position in (X.offsets[sample] + 1):X.offsets[sample + 1]
        k = X.indices[position] + 1
        1 <= k <= features || throw(ArgumentError("X has a column index outside its shape"))
        entries[stop += 1] = Entry(k % Int32, X.values[position])
        cut!(cuts, slot, k, stop)
    end
    return nothing
end

"List a sparse batch by feature, with a counting sort."
function list_by_feature!(batch::Batch)
    (; by_sample, by_feature) = batch
    (; starts, stops, entries) = by_feature
    length(entries) < length(by_sample.entries) && resize!(entries, length(by_sample.entries))
    fill!(stops, 0)
    listed = by_sample.entries
    @inbounds for slot in eachindex(batch.rows), i in by_sample.starts[slot]:by_sample.stops[slot]
        stops[listed[i].index] += 1
    end
    total = 0
    @inbounds for k in eachindex(starts)
        count = stops[k]
        starts[k], stops[k] = total + 1, total
        total += count
    end
    @inbounds for slot in eachindex(batch.rows), i in by_sample.starts[slot]:by_sample.stops[slot]
        (; index, value) = listed[i]
        entries[stops[index] += 1] = Entry(slot % Int32, value)
    end
    return nothing
end
