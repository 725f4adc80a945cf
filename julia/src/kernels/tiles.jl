# Matrix products, in tiles whose accumulators stay in registers. Each column of a result has the
# same bits whatever the other columns are. Each tile is a small function of its own, with one
# variable for each register: in any other form the compiler spills some accumulators to memory.

"A tile has `STRIP` registers in each of `TILE` columns."
const TILE, STRIP = 6, REGISTERS ÷ 8

"""
`H[:, t] += Σₖ A[:, k] X[1 + (k - 1) stride, t]` over `k` in `1:depth`, with `depth ≥ 1`, in a tile
of `R` registers by `K` columns. With `overwrite`, the `+=` is `=`.
"""
@generated function add_tile!(
    H::Raw{T},
    A,
    X,
    stride::Int,
    depth::Int,
    overwrite::Bool,
    ::Val{R},
    ::Val{K},
) where {T, R, K}
    W = width(T)
    return quote
        $(Expr(:meta, :noinline))
        @nexprs $R r -> i_r = Lanes{$W}((r - 1) * $W + 1)
        @nexprs $K t -> @nexprs $R r -> total_t_r = zero(Vec{$W, T})
        overwrite || @nexprs $K t -> @nexprs $R r -> total_t_r = H[i_r, t]
        @rolled while true
            @nexprs $R r -> entry_r = A[i_r]
            @nexprs $K t -> begin
                factor = Vec{$W, T}(X[1, t])
                @nexprs $R r -> total_t_r = muladd(entry_r, factor, total_t_r)
            end
            A, X = shifted(A, 1, 2), shifted(X, 1 + stride, 1)
            (depth -= 1) > 0 || break
        end
        @nexprs $K t -> @nexprs $R r -> H[i_r, t] = total_t_r
        return nothing
    end
end

"`add_tile!` down the whole of `A`, for `count` columns."
function add_tiles!(H::Raw{T}, A, X, stride::Int, depth::Int, count::Int, overwrite::Bool) where {T}
    each_lane(A, Val(STRIP)) do i
        from = shifted(A, i.first, 1)
        R = Val(length(i) ÷ width(T))
        column = 1
        while column <= count
            K = tile_size(count - column + 1)
            to, factors = shifted(H, i.first, column), shifted(X, 1, column)
            @nif 6 (k -> K == k) (
                k -> add_tile!(to, from, factors, stride, depth, overwrite, R, Val(k))
            )
            column += K
        end
    end
    return nothing
end

"""
`H[before .+ axes(A, 1), slots] += A[:, 1:depth] X[1:depth, slots]`, with the terms of each sum
added in order. With `overwrite`, the `+=` is `=`. The columns of `A` are padded.
"""
function add_product!(
    H::M,
    before::Int,
    A::M,
    X::M,
    depth::Int,
    slots::UnitRange{Int},
    overwrite::Bool,
) where {T, M <: Matrix{T}}
    # A run of columns of `A` stays in the first-level cache while a band of `X` passes over it.
    run = max(64, 16384 ÷ (sizeof(T) * size(A, 1)))
    band = 6 * TILE
    for k in 1:run:depth, column in first(slots):band:last(slots)
        checkpoint(size(A, 1) * run)
        @raw H A X add_tiles!(
            shifted(H, before + 1, column),
            shifted(A, 1, k),
            shifted(X, k, column),
            1,
            min(run, depth - k + 1),
            min(band, last(slots) - column + 1),
            overwrite && k == 1,
        )
    end
    return H
end

"`X[:, slots] = A' V[:, slots]`, where `A = vcat(parts...)`."
function multiply_transposed!(X::M, parts::Vector{M}, V::M, slots::UnitRange) where {M <: Matrix}
    n = size(X, 1)
    for j in 1:TILE:n
        j % (8 * TILE) == 1 && checkpoint(length(V))
        # At an edge, a tile repeats its last column.
        columns = ntuple(c -> min(j + c - 1, n), Val(TILE))
        for slot in first(slots):2:last(slots)
            set_dots!(X, parts, columns, V, (slot, min(slot + 1, last(slots))))
        end
    end
    return nothing
end

"`X[columns, slots] = A[:, columns]' V[:, slots]`, where `A = vcat(parts...)`."
@noinline function set_dots!(X::Matrix{T}, parts, columns::NTuple{6}, V, slots::NTuple{2}) where {T}
    @nexprs 6 c -> @nexprs 2 s -> total_c_s = zero(Vec{width(T), T})
    before, part = 0, 1
    GC.@preserve parts V while true
        A, first = Raw(@inbounds parts[part]), 1
        @nexprs 6 c -> column_c = shifted(A, 1, columns[c])
        @nexprs 2 s -> weights_s = shifted(Raw(V), before + 1, slots[s])
        @rolled while true
            i = Lanes{width(T)}(first)
            @nexprs 2 s -> weight_s = weights_s[i]
            @nexprs 6 c -> begin
                entry = column_c[i]
                @nexprs 2 s -> total_c_s = muladd(entry, weight_s, total_c_s)
            end
            (first += width(T)) <= length(A) || break
        end
        before += length(A)
        (part += 1) <= length(parts) || break
    end
    @inbounds @nexprs 6 c -> @nexprs 2 s -> X[columns[c], slots[s]] = sum(total_c_s)
    return nothing
end

"Outer products `left[:, 1:count] * right[1:count, :]` that are yet to be added to a matrix."
mutable struct Outers{T}
    const left::Matrix{T}
    const right::Matrix{T}
    count::Int
end

"A buffer for the updates of `G`. It is empty if `G` has too few columns to gain from one."
function Outers(G::Matrix{T}) where {T}
    height, n = size(G)
    capacity = n < TILE ? 0 : clamp(n ÷ 2 * 2, 8, 32)
    return Outers{T}(zeros(T, height, capacity), zeros(T, capacity, n), 0)
end

"`G -= w u' + v y'`, deferred until `complete!` at the latest, so that samples share a pass."
function subtract_outers!(G::Matrix{T}, deferred::Outers{T}, w::V, u::V, v::V, y::V) where {T, V}
    (; left, right, count) = deferred
    isempty(left) && return subtract_outers!(G, w, u, v, y)
    @raw left v w each_lane(v) do i
        left[i, count + 1], left[i, count + 2] = v[i], w[i]
    end
    @inbounds for j in axes(right, 2)
        right[count + 1, j], right[count + 2, j] = -y[j], -u[j]
    end
    deferred.count += 2
    deferred.count == size(left, 2) && complete!(G, deferred)
    return G
end

"Add the deferred outer products to `G`."
function complete!(G::Matrix{T}, deferred::Outers{T}) where {T}
    deferred.count == 0 && return G
    add_product!(G, 0, deferred.left, deferred.right, deferred.count, 1:size(G, 2), false)
    deferred.count = 0
    return G
end
