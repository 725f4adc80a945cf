# A minibatch, copied out of the data in the form that the panel kernels read.

"Inputs with one sample in each column."
const Inputs{T} = Union{Matrix{T}, SparseRows{T}}

most_entries(X::Matrix, row::Int) = size(X, 1)
most_entries(X::SparseRows, row::Int) = Int(X.offsets[row + 1] - X.offsets[row])

"Whether skipping the zeros of `X` pays, judged on a sample of its rows."
mostly_zero(::SparseRows) = true
function mostly_zero(X::Matrix)
    sample, nonzeros = 1:max(cld(size(X, 2), 64), 16):size(X, 2), 0
    @inbounds for row in sample
        @simd for k in axes(X, 1)
            nonzeros += !iszero(X[k, row])
        end
    end
    return size(X, 1) >= 32 && nonzeros < 0.35 * length(sample) * size(X, 1)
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

"The features in a run of a sparse product."
const RUN = 128

"`cuts[run, slot]` is the last position in a row's list of a feature of that run or an earlier one."
mutable struct Batch{T}
    source::Inputs{T}
    const features::Int
    const sparse::Bool
    const rows::Vector{Int}
    const dense::Matrix{T}
    const by_row::Lists{T}
    const cuts::Matrix{Int}
    const by_feature::Lists{T}
    dropout::Float64
    key::UInt64
end

"Room for `capacity` rows of the first `features` features of `source`."
function Batch(source::Inputs{T}, features::Int, capacity::Int, sparse::Bool) where {T}
    # An odd number of cache lines per row keeps the rows out of each other's cache sets.
    stride = (cld(features, 16) | 1) * 16
    dense = sparse ? zeros(T, 0, 0) : zeros(T, stride, capacity)
    by_row, by_feature = Lists{T}(sparse ? capacity : 0), Lists{T}(sparse ? features : 0)
    cuts = zeros(Int, features <= 32 * RUN ? cld(features, RUN) : 1, sparse ? capacity : 0)
    return Batch{T}(source, features, sparse, Int[], dense, by_row, cuts, by_feature, 0, 0)
end

"Choose the rows that `gather!` will copy."
function select!(batch::Batch, rows::AbstractVector{Int})
    copyto!(resize!(batch.rows, length(rows)), rows)
    batch.sparse || return batch
    next = 1
    for (slot, row) in enumerate(rows)
        batch.by_row.starts[slot] = next
        next += most_entries(batch.source, row)
    end
    length(batch.by_row.entries) < next && resize!(batch.by_row.entries, next)
    return batch
end

"SplitMix64's output function: a random number that depends on `key` and `index` alone."
@inline function mix(key::UInt64, index::Integer)
    x = key + (index % UInt64) * 0x9e3779b97f4a7c15
    x = (x ⊻ (x >> 30)) * 0xbf58476d1ce4e5b9
    x = (x ⊻ (x >> 27)) * 0x94d049bb133111eb
    return x ⊻ (x >> 31)
end

# 32-bit arithmetic, which vectorises on every processor.
@inline function survives(key::UInt32, feature::Integer, threshold::UInt32)
    x = key + (feature % UInt32) * 0x9e3779b9
    x = (x ⊻ (x >> 16)) * 0x85ebca6b
    return (x ⊻ (x >> 13)) * 0xc2b2ae35 >= threshold
end

"How many short rows take as long to copy as one takes to come from memory."
const ROWS_AHEAD = 12

"Copy the row in `slot`, with dropout. The mask is the same in dense and sparse form."
function gather!(batch::Batch{T}, slot::Int) where {T}
    (; source, features, dense, cuts, by_row) = batch
    row, key = batch.rows[slot], mix(batch.key, slot) % UInt32
    # Rows come in random order, which the processor cannot foresee.
    coming = batch.rows[min(slot + (features < 128 ? ROWS_AHEAD : 2), end)]
    threshold, scale = floor(UInt32, batch.dropout * 2.0^32), T(1 / (1 - batch.dropout))
    if batch.sparse
        entries, position = by_row.entries, by_row.starts[slot]
        stop = position - 1
        fill!(view(cuts, :, slot), stop)
        list_nonzeros!(batch, slot, source, row, coming)
        @inbounds for run in axes(cuts, 1)
            threshold == 0 && (stop = max(stop, cuts[run, slot]))
            while threshold > 0 && position <= cuts[run, slot]
                (; index, value) = entries[position]
                entries[stop + 1] = Entry(index, value * scale)
                stop, position = stop + survives(key, index, threshold), position + 1
            end
            cuts[run, slot] = stop
        end
        by_row.stops[slot] = stop
    else
        X = source::Matrix{T}
        prefetch(Raw(X), 1, coming, min(features, 1024))
        copyto!(dense, (slot - 1) * size(dense, 1) + 1, X, (row - 1) * size(X, 1) + 1, features)
        if threshold > 0
            @inbounds @simd for k in 1:features
                dense[k, slot] *= ifelse(survives(key, k, threshold), scale, zero(T))
            end
        end
    end
    return nothing
end

"Note that a row's list reaches `stop` with feature `k`."
@inline function cut!(cuts::Matrix{Int}, slot::Int, k::Int, stop::Int)
    return @inbounds cuts[min(cld(k, RUN), size(cuts, 1)), slot] = stop
end

function list_nonzeros!(batch::Batch{T}, slot::Int, X::Matrix{T}, row::Int, coming::Int) where {T}
    (; features, cuts, by_row) = batch
    checkbounds(X, features, row)
    entries, stop, whole = by_row.entries, by_row.starts[slot] - 1, features ÷ 64 * 64
    @inbounds for before in 0:64:(whole - 1)
        prefetch(Raw(X), before + 1, coming, 64)
        bits = UInt64(0)
        for offset in 0:width(T):63
            bits |= nonzero_bits(X[Lanes{width(T)}(before + offset + 1), row]) << (offset & 63)
        end
        while bits != 0
            k = before + trailing_zeros(bits) + 1
            entries[stop += 1] = Entry(k % Int32, X[k, row])
            bits &= bits - 1
        end
        cut!(cuts, slot, before + 64, stop)
    end
    @inbounds for k in (whole + 1):features
        entries[stop + 1] = Entry(k % Int32, X[k, row])
        stop += !iszero(X[k, row])
    end
    return cut!(cuts, slot, features, stop)
end

function list_nonzeros!(batch::Batch, slot::Int, X::SparseRows, row::Int, ::Int)
    (; features, cuts, by_row) = batch
    entries, stop = by_row.entries, by_row.starts[slot] - 1
    for position in (X.offsets[row] + 1):X.offsets[row + 1]
        k = X.indices[position] + 1
        1 <= k <= features || throw(ArgumentError("X has a column index outside its shape"))
        entries[stop += 1] = Entry(k % Int32, X.values[position])
        cut!(cuts, slot, k, stop)
    end
    return nothing
end

"List a sparse batch by feature, with a counting sort."
function list_by_feature!(batch::Batch)
    (; by_row, by_feature) = batch
    (; starts, stops, entries) = by_feature
    length(entries) < length(by_row.entries) && resize!(entries, length(by_row.entries))
    fill!(stops, 0)
    listed = by_row.entries
    @inbounds for slot in eachindex(batch.rows), i in by_row.starts[slot]:by_row.stops[slot]
        stops[listed[i].index] += 1
    end
    total = 0
    @inbounds for k in eachindex(starts)
        starts[k], stops[k], total = total + 1, total, total + stops[k]
    end
    @inbounds for slot in eachindex(batch.rows), i in by_row.starts[slot]:by_row.stops[slot]
        (; index, value) = listed[i]
        entries[stops[index] += 1] = Entry(slot % Int32, value)
    end
    return nothing
end
