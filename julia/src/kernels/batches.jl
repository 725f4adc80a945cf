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
    cuts = zeros(Int, sparse && features <= 32 * RUN ? (features - 1) ÷ RUN : 0, capacity)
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

"Start loading a row from memory. Rows come in random order, which the processor cannot foresee."
prefetch(X::Matrix{T}, row::Int) where {T} = prefetch(Raw(X), 1, row, min(size(X, 1), 4096 ÷ sizeof(T)))
prefetch(::SparseRows, ::Int) = nothing

"Copy the row in `slot`, with dropout. The mask is the same in dense and sparse form."
function gather!(batch::Batch{T}, slot::Int) where {T}
    (; source, features, dense, by_row) = batch
    row, key = batch.rows[slot], mix(batch.key, slot) % UInt32
    slot < length(batch.rows) && prefetch(source, batch.rows[slot + 1])
    threshold, scale = floor(UInt32, batch.dropout * 2.0^32), T(1 / (1 - batch.dropout))
    if batch.sparse
        entries, start = by_row.entries, by_row.starts[slot]
        stop = list_nonzeros!(entries, start - 1, source, features, row)
        if threshold > 0
            listed, stop = start:stop, start - 1
            @inbounds for position in listed
                (; index, value) = entries[position]
                entries[stop + 1] = Entry(index, value * scale)
                stop += survives(key, index, threshold)
            end
        end
        by_row.stops[slot] = stop
        cut_list!(batch.cuts, slot, entries, start, stop)
    else
        X = source::Matrix{T}
        copyto!(dense, (slot - 1) * size(dense, 1) + 1, X, (row - 1) * size(X, 1) + 1, features)
        if threshold > 0
            @inbounds @simd for k in 1:features
                dense[k, slot] *= ifelse(survives(key, k, threshold), scale, zero(T))
            end
        end
    end
    return nothing
end

# Bisection without branches. In a list that is not sorted a cut falls anywhere, which only costs time.
function cut_list!(cuts::Matrix{Int}, slot::Int, entries, start::Int, stop::Int)
    least = start - 1
    @inbounds for run in axes(cuts, 1)
        cut, step = start - 1, start > stop ? 0 : prevpow(2, stop - start + 1)
        while step > 0
            next = min(cut + step, stop)
            cut, step = ifelse(entries[next].index <= run * RUN, next, cut), step >> 1
        end
        cuts[run, slot] = least = max(least, cut)
    end
    return nothing
end

function list_nonzeros!(entries, stop::Int, X::Matrix{T}, features::Int, row::Int) where {T}
    checkbounds(X, features, row)
    whole = features ÷ 64 * 64
    @inbounds for before in 0:64:(whole - 1)
        bits = UInt64(0)
        for offset in 0:width(T):63
            bits |= nonzero_bits(X[Lanes{width(T)}(before + offset + 1), row]) << (offset & 63)
        end
        while bits != 0
            k = before + trailing_zeros(bits) + 1
            entries[stop += 1] = Entry(k % Int32, X[k, row])
            bits &= bits - 1
        end
    end
    @inbounds for k in (whole + 1):features
        entries[stop + 1] = Entry(k % Int32, X[k, row])
        stop += !iszero(X[k, row])
    end
    return stop
end

function list_nonzeros!(entries, stop::Int, X::SparseRows, features::Int, row::Int)
    for position in (X.offsets[row] + 1):X.offsets[row + 1]
        k = X.indices[position] + 1
        1 <= k <= features || throw(ArgumentError("X has a column index outside its shape"))
        entries[stop += 1] = Entry(k % Int32, X.values[position])
    end
    return stop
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
