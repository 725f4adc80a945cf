# Products with a tall matrix `A`, vectorised down its padded columns.

"`h = z + A y`. Here and below, only the given `columns` of `A` and their entries of `y` take part."
function affine!(h::V, z::V, A::Matrix{T}, y::V, columns = axes(A, 2)) where {T, V <: Vector{T}}
    checkpoint(length(A))
    isempty(columns) && return copyto!(h, z)
    for before in (first(columns) - 1):10:(last(columns) - 1)
        left = last(columns) - before
        from = before < first(columns) ? z : h
        @nif 10 (k -> left == k) (k -> add_columns!(h, from, A, y, before, Val(k)))
    end
    return h
end

"`h = z + A[:, J] y[J]`, for the `K` columns `J` that follow column `before`."
@generated function add_columns!(h::Vector{T}, z, A, y, before::Int, ::Val{K}) where {T, K}
    sweep(N) = quote
        @rolled while first + $N - 1 <= length(h)
            let i = Lanes{$N}(first), total = z[i]
                @nexprs $K k -> total = muladd(column_k[i], factor_k, total)
                h[i] = total
            end
            first += $N
        end
    end
    return quote
        @inbounds @nexprs $K k -> factor_k = y[before + k]
        first = 1
        @raw h z A begin
            @nexprs $K k -> column_k = shifted(A, 1, before + k)
            $(sweep(2 * width(T)))
            $(sweep(width(T)))
        end
        return nothing
    end
end

"`h = A y`"
function product!(h::Vector{T}, A::Matrix{T}, y::Vector{T}, columns = axes(A, 2)) where {T}
    return affine!(fill!(h, 0), h, A, y, columns)
end

"`g += A' w`"
function add_transposed!(g::Vector{T}, A::Matrix{T}, w::Vector{T}, columns = axes(A, 2)) where {T}
    checkpoint(length(A))
    for before in (first(columns) - 1):10:(last(columns) - 1)
        left = last(columns) - before
        @nif 10 (k -> left == k) (k -> add_dots!(g, A, w, before, Val(k)))
    end
    return g
end

"`g[J] += A[:, J]' w`, for the `K` columns `J` that follow column `before`."
@generated function add_dots!(g::Vector{T}, A, w, before::Int, ::Val{K}) where {T, K}
    # Few sums cannot hide the latency of an addition, so each then takes two registers at a time.
    W = width(T)
    N = K <= 5 ? 2W : W
    sweep(N) = quote
        while first + $N - 1 <= length(w)
            let i = Lanes{$N}(first), weight = w[i]
                @nexprs $K k -> total_k = muladd(A[i, before + k], weight, total_k)
            end
            first += $N
        end
    end
    return quote
        @nexprs $K k -> total_k = zero(Vec{$N, T})
        first = 1
        $(sweep(N))
        @nexprs $K k -> total_k = folded(total_k, Val($W))
        $(N == W ? nothing : sweep(W))
        @inbounds @nexprs $K k -> g[before + k] += sum(total_k)
        return nothing
    end
end

"`H += A' diag(D) A` on and below the diagonal. Entries above it hold no meaning afterwards."
function add_gram!(H::Matrix{T}, A::Matrix{T}, D::Vector{T}) where {T}
    n = size(A, 2)
    for column in 1:2:(n - 1)
        checkpoint(length(A))
        before = column - 1
        while before < n
            K = tile_size(n - before)
            @nif 6 (k -> K == k) (k -> add_gram_tile!(H, A, D, before, column, Val(k)))
            before += K
        end
    end
    if isodd(n)
        @inbounds H[n, n] += sum_lanes(i -> A[i, n] * A[i, n] * D[i], D)
    end
    return H
end

"The size of the next tile. One below four is bound by latency, so the last two share the rest."
tile_size(remaining::Int) = remaining >= 10 ? 6 : remaining > 6 ? 4 : remaining

"`add_gram!` in the `K` rows after `before` and columns `j` and `j + 1`: at most 12 accumulators."
@generated function add_gram_tile!(H::Matrix{T}, A, D, before::Int, j::Int, ::Val{K}) where {T, K}
    return quote
        @nexprs $K k -> left_k = right_k = zero(Vec{width(T), T})
        for i in lanes(D)
            first, second = D[i] * A[i, j], D[i] * A[i, j + 1]
            @nexprs $K k -> begin
                entry = A[i, before + k]
                left_k = muladd(entry, first, left_k)
                right_k = muladd(entry, second, right_k)
            end
        end
        @inbounds @nexprs $K k -> begin
            H[before + k, j] += sum(left_k)
            H[before + k, j + 1] += sum(right_k)
        end
        return nothing
    end
end

const PANEL = 4

"""
`H += Σₖ weight(k) Uₖ Uₖ'` over the columns `terms` of `U`, in the `PANEL` columns of `H` from
`first` on, and on and below the diagonal. Unlike `add_gram!` it never sums across a register.
"""
@inline function add_outers!(H::Matrix{T}, U, weight::F, terms, first::Int) where {T, F}
    W = width(T)
    left = size(H, 2) - first + 1
    top = (first - 1) ÷ W * W + 1
    while top <= size(H, 1)
        if top + 2W - 1 <= size(H, 1)
            add_outer_tile!(H, U, weight, terms, Lanes{2W}(top), first, left)
        else
            add_outer_tile!(H, U, weight, terms, Lanes{W}(top), first, left)
        end
        top += 2W
    end
    return H
end

"`add_outers!` in rows `i`. If only `left < 4` columns remain, the extra sums are discarded."
@inline function add_outer_tile!(H::Matrix{T}, U, weight, terms, i::Lanes, first, left) where {T}
    @nexprs 4 c -> total_c = zero(Vec{length(i), T})
    @nexprs 4 c -> row_c = first + min(c, left) - 1
    @raw U @rolled for k in terms
        column = U[i, k] * weight(k)
        @nexprs 4 c -> total_c = muladd(column, U[row_c, k], total_c)
    end
    @nexprs 4 c -> c <= left && (H[i, first + c - 1] += total_c)
    return nothing
end

"`G += v y'`"
function add_outer!(G::Matrix{T}, v::Vector{T}, y::Vector{T}, columns = axes(G, 2)) where {T}
    each_lane(v) do i
        factor = v[i]
        @inbounds for j in columns
            G[i, j] = muladd(factor, y[j], G[i, j])
        end
    end
    return G
end

"`G -= w u' + v y'`"
function subtract_outers!(G::Matrix{T}, w::V, u::V, v::V, y::V) where {T, V <: Vector{T}}
    columns = axes(G, 2)
    @raw G w u v y each_lane(v) do i
        first, second = -w[i], -v[i]
        for j in columns
            G[i, j] = muladd(first, u[j], muladd(second, y[j], G[i, j]))
        end
    end
    return G
end

"`x' y` for short vectors, where a call of BLAS would cost more than the sum."
@inline function inner(x::AbstractVector{T}, y::AbstractVector{T}) where {T}
    total = zero(T)
    @inbounds @simd for j in eachindex(x)
        total = muladd(x[j], y[j], total)
    end
    return total
end

"`out = x + α y` for vectors of any length."
@inline function combine!(out::Vector{T}, x::Vector{T}, α::T, y::Vector{T}) where {T}
    @inbounds for j in eachindex(out)
        out[j] = muladd(α, y[j], x[j])
    end
    return out
end

"`argmax(abs.(x))`, or 0 if all entries are zero. No entry may be NaN."
function largest_entry(x::Vector{Float64})
    # Non-negative floats are ordered like their bits, and integer comparisons vectorise.
    bits(i::Int) = reinterpret(Int64, abs(@inbounds x[i]))
    largest, position = 0, typemax(Int)
    @simd for i in eachindex(x)
        largest = max(largest, bits(i))
    end
    largest == 0 && return 0
    @simd for i in eachindex(x)
        position = min(position, ifelse(bits(i) == largest, i, typemax(Int)))
    end
    return position
end

"Whether every entry is finite and at least `least`."
function is_finite(array::Array{T}, least::T = -floatmax(T)) where {T}
    outside = false
    @inbounds @simd for i in eachindex(array)
        outside |= !((least <= array[i]) & (array[i] <= floatmax(T)))
    end
    return !outside
end
