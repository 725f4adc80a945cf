# The products with the input weights `B`, in panels. Every form of `Z = B X` adds the features in
# the same order, so the choice between them never changes a result.

"`total + Σ panel[:, index] * value`, over the `(index, value)` in `entries[positions]`."
@inline function combine_listed(total::Vec, panel::Raw{T}, entries::Raw, positions) where {T}
    @rolled for position in positions
        (; index, value) = entries[position]
        column = panel[Lanes{panel_height(T)}((index - 1) * panel_height(T) + 1)]
        total = muladd(column, value, total)
    end
    return total
end

"`Z[I, slots] = B[I, :] X[:, slots]`, where `panel` holds the rows `I` of `B` and has that `index`."
function multiply_panel!(Z::Matrix{T}, panel, index, batch, slots = 1:length(batch.rows)) where {T}
    checkpoint(length(panel))
    batch.sparse && return multiply_listed!(Z, panel, panel_lanes(T, index), batch, slots)
    add_product!(Z, (index - 1) * panel_height(T), panel, batch.dense, batch.features, slots, true)
    return nothing
end

"`Z[i, slots] = panel X[:, slots]` for a sparse batch."
function multiply_listed!(Z::Matrix{T}, panel, i::Lanes, batch::Batch{T}, slots) where {T}
    (; cuts, by_sample) = batch
    (; entries, starts, stops) = by_sample
    # With enough nonzeros, it pays to pass all samples over one run while that is in the cache.
    listed = sum(slot -> stops[slot] - starts[slot] + 1, slots; init = 0)
    runs = length(slots) >= 16 && listed >= 8 * length(slots) * size(cuts, 1) ? size(cuts, 1) : 1
    @raw Z panel entries starts stops cuts for run in 1:runs, slot in slots
        first = run == 1 ? starts[slot] : cuts[run - 1, slot] + 1
        last = run == runs ? stops[slot] : cuts[run, slot]
        total = run == 1 ? zero(Vec{panel_height(T), T}) : Z[i, slot]
        Z[i, slot] = combine_listed(total, panel, entries, first:last)
    end
    return nothing
end

"`Z[:, slots] = B X[:, slots]` for a sparse batch that is too small to repay packing `B`."
function multiply_unpacked!(Z::Matrix, B::Matrix, batch::Batch, slots = eachindex(batch.rows))
    (; starts, stops, entries) = batch.by_sample
    fill!(view(Z, :, slots), 0)
    @inbounds for slot in slots, position in starts[slot]:stops[slot]
        (; index, value) = entries[position]
        @simd ivdep for i in axes(B, 1)
            Z[i, slot] = muladd(B[i, index], value, Z[i, slot])
        end
    end
    return nothing
end

"""
    each_gradient(use, V, index, batch, scratch)

Call `use(k, g)` with `g = (V X')[I, k]` for each `k` in `features`, where `I` is the rows of panel
`index`. This gradient of `B` is never stored. `scratch` has `TILE` more columns than `V`.
"""
@inline function each_gradient(
    use::F,
    V::Matrix{T},
    index::Int,
    batch::Batch{T},
    scratch::Matrix{T},
    features::UnitRange{Int} = 1:batch.features,
) where {F, T}
    (; entries, starts, stops) = batch.by_feature
    X, sparse = batch.dense, batch.sparse
    count = length(batch.rows)
    i = panel_lanes(T)
    @raw scratch V X entries starts stops begin
        foreach(slot -> scratch[i, slot] = V[panel_lanes(T, index), slot], 1:count)
        tile = shifted(scratch, 1, count + 1)
        for k in features
            t = (k - first(features)) % TILE + 1
            if !sparse && t == 1
                across = Raw(address(X, k, 1), 1)
                left = min(TILE, last(features) - k + 1)
                add_tiles!(tile, scratch, across, X.height, count, left, true)
            end
            g = if sparse
                combine_listed(zero(Vec{panel_height(T), T}), scratch, entries, starts[k]:stops[k])
            else
                tile[i, t]
            end
            @inline use(k, g)
        end
    end
    return nothing
end
