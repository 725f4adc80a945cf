# The products with the input weights `B`, in panels. Every form of `Z = B X` adds the features in
# the same order, so the choice between them never changes a result.

"The sum of `panel[:, index] * value` over one list."
@inline function combine_listed(panel::Matrix{T}, lists::Lists{T}, list::Int) where {T}
    total, entries = zero(Vec{panel_height(T), T}), lists.entries
    @inbounds for position in lists.starts[list]:lists.stops[list]
        (; index, value) = entries[position]
        total = muladd(load(panel, panel_lanes(T), (index - 1) * panel_height(T) + 1), value, total)
    end
    return total
end

"`totals[t] += Σₖ panel[:, k] * X[first + (k - 1) * along + (t - 1) * across]` over `k` in `range`."
@generated function combine_tile(totals, panel::Matrix{T}, range, X, first, along, across) where {T}
    body = quote
        @nexprs $TILE t -> total_t = totals[t]
        @inbounds for k in range
            column = load(panel, panel_lanes(T), (k - 1) * panel_height(T) + 1)
            position = first + (k - 1) * along
            @nexprs $TILE t -> total_t = muladd(column, X[position + (t - 1) * across], total_t)
        end
        return @ntuple $TILE total
    end
    return inlined(body)
end

"The rows of `Z = B X` that belong to panel `index`."
function multiply_panel!(Z::Matrix{T}, panel::Matrix{T}, index::Int, batch::Batch{T}) where {T}
    checkpoint(length(panel))
    i, X = panel_lanes(T, index), batch.dense
    if batch.sparse
        for slot in eachindex(batch.rows)
            Z[i, slot] = combine_listed(panel, batch.by_row, slot)
        end
        return nothing
    end
    # A run of 16 kB stays in the first-level cache while every row passes over it.
    run = 16384 ÷ (sizeof(T) * panel_height(T))
    for start in 1:run:batch.features, slot in 1:TILE:length(batch.rows)
        totals = ntuple(
            t -> start == 1 ? zero(Vec{panel_height(T), T}) : Z[i, slot + t - 1],
            Val(TILE),
        )
        range = start:min(start + run - 1, batch.features)
        totals = combine_tile(totals, panel, range, X, (slot - 1) * size(X, 1) + 1, 1, size(X, 1))
        for t in 1:TILE
            Z[i, slot + t - 1] = totals[t]
        end
    end
    return nothing
end

"`Z = B X` for a sparse batch too small to repay packing `B`."
function multiply_unpacked!(Z::Matrix{T}, B::Matrix{T}, batch::Batch{T}) where {T}
    (; starts, stops, entries) = batch.by_row
    fill!(Z, 0)
    @inbounds for slot in eachindex(batch.rows), position in starts[slot]:stops[slot]
        (; index, value) = entries[position]
        @simd ivdep for i in axes(B, 1)
            Z[i, slot] = muladd(B[i, index], value, Z[i, slot])
        end
    end
    return nothing
end

"""
    each_gradient(use, V, index, batch, scratch)

Call `use(k, g)` with each column `g` of panel `index` of `V X'`, while it is still in registers.
"""
@inline function each_gradient(
    use::F,
    V::Matrix{T},
    index::Int,
    batch::Batch{T},
    scratch::Matrix{T},
) where {F, T}
    slots, X = eachindex(batch.rows), batch.dense
    for slot in slots
        scratch[panel_lanes(T), slot] = V[panel_lanes(T, index), slot]
    end
    if batch.sparse
        for k in 1:batch.features
            @inline use(k, combine_listed(scratch, batch.by_feature, k))
        end
        return nothing
    end
    for k in 1:TILE:batch.features
        zeros = ntuple(Returns(zero(Vec{panel_height(T), T})), Val(TILE))
        totals = combine_tile(zeros, scratch, slots, X, k, size(X, 1), 1)
        for t in 1:min(TILE, batch.features - k + 1)
            @inline use(k + t - 1, @inbounds totals[t])
        end
    end
    return nothing
end

"`dX[:, slots] = B' V[:, slots]`"
function multiply_transposed!(
    dX::Matrix{T},
    panels::Panels{T},
    V::Matrix{T},
    slots::UnitRange{Int},
) where {T}
    @inbounds for k in axes(dX, 1), slot in slots[1:2:end]
        slot == first(slots) && checkpoint(length(V))
        other = min(slot + 1, last(slots))
        total = next = zero(Vec{panel_height(T), T})
        for (index, panel) in enumerate(panels)
            column = panel[panel_lanes(T), k]
            total = muladd(column, V[panel_lanes(T, index), slot], total)
            next = muladd(column, V[panel_lanes(T, index), other], next)
        end
        dX[k, slot], dX[k, other] = sum(total), sum(next)
    end
    return nothing
end
