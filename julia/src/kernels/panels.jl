# The products with the input weights `B`, in panels. Every form of `Z = B X` adds the features in
# the same order, so the choice between them never changes a result.

"`total` plus `panel[:, index] * value` for the `entries` at some `positions`."
@inline function combine_listed(
    total::Vec,
    panel::Raw{T},
    entries::Raw{Entry{T}},
    positions,
) where {T}
    @rolled for position in positions
        (; index, value) = entries[position]
        column = panel[Lanes{panel_height(T)}((index - 1) * panel_height(T) + 1)]
        total = muladd(column, value, total)
    end
    return total
end

"The rows of `Z = B X` that belong to panel `index`, in some `slots`."
function multiply_panel!(
    Z::Matrix{T},
    panel::Matrix{T},
    index::Int,
    batch::Batch{T},
    slots = 1:length(batch.rows),
) where {T}
    checkpoint(length(panel))
    batch.sparse && return multiply_listed!(Z, panel, panel_lanes(T, index), batch, slots)
    add_product!(Z, (index - 1) * panel_height(T), panel, batch.dense, batch.features, slots, true)
    return nothing
end

function multiply_listed!(
    Z::Matrix{T},
    panel::Matrix{T},
    i::Lanes,
    batch::Batch{T},
    slots,
) where {T}
    (; cuts, by_row) = batch
    (; entries, starts, stops) = by_row
    # Every row passes over a run while that is in the first-level cache, if the rows have enough in
    # it.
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

"`Z = B X` in some `slots` of a sparse batch, where packing `B` would not be repaid."
function multiply_unpacked!(
    Z::Matrix{T},
    B::Matrix{T},
    batch::Batch{T},
    slots = eachindex(batch.rows),
) where {T}
    (; starts, stops, entries) = batch.by_row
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

Call `use(k, g)` with column `k` of panel `index` of `V X'` for some `features`, as soon as it is
made. `scratch` has `TILE` more columns than `V`.
"""
@inline function each_gradient(
    use::F,
    V::Matrix{T},
    index::Int,
    batch::Batch{T},
    scratch::Matrix{T},
    features::UnitRange{Int} = 1:batch.features,
) where {F, T}
    count, X, sparse = length(batch.rows), batch.dense, batch.sparse
    (; entries, starts, stops), i = batch.by_feature, panel_lanes(T)
    @raw scratch V X entries starts stops begin
        foreach(slot -> scratch[i, slot] = V[panel_lanes(T, index), slot], 1:count)
        tile = shifted(scratch, 1, count + 1)
        for k in features
            t = (k - first(features)) % TILE + 1
            if !sparse && t == 1
                across, left = Raw(address(X, k, 1), 1), min(TILE, last(features) - k + 1)
                add_tiles!(tile, scratch, across, X.height, count, left, true)
            end
            g = sparse ? zero(Vec{panel_height(T), T}) : tile[i, t]
            sparse && (g = combine_listed(g, scratch, entries, starts[k]:stops[k]))
            @inline use(k, g)
        end
    end
    return nothing
end
