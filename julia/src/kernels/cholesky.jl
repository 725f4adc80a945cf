"""
    factor_cholesky!(H) -> definite

Overwrite the lower triangle of `H = L L'`, whose columns are padded, with `L`, and its diagonal
with `1 / Lⱼⱼ`. A pivot lost to rounding is raised to a small positive number, so the factor still
gives a descent direction, and the result is then `false`. The method is left-looking, in panels.
"""
function factor_cholesky!(H::Matrix{T}) where {T}
    W = width(T)
    definite = true
    diagonal = ntuple(Returns(zero(T)), Val(PANEL))
    @inbounds for j in axes(H, 2)
        checkpoint(length(H))
        panel = (j - 1) ÷ PANEL * PANEL + 1
        if j == panel
            diagonal = ntuple(c -> diagonal_size(H, j + c - 1), Val(PANEL))
            j > 1 && add_outers!(H, H, Returns(-one(T)), j - 1, j)
        end
        min_pivot = eps(T) * diagonal[j - panel + 1]
        blocks = ((j - 1) ÷ W * W + 1):W:size(H, 1)
        for first in blocks
            i = Lanes{W}(first)
            column = H[i, j]
            for k in panel:(j - 1)
                column = muladd(H[i, k], -H[j, k], column)
            end
            H[i, j] = column
        end
        pivot = H[j, j]
        if !(pivot > min_pivot)
            pivot = max(sqrt(eps(T)) * min_pivot / eps(T), eps(T))
            definite = false
        end
        scale = inv(@fastmath sqrt(pivot))
        for first in blocks
            H[Lanes{W}(first), j] *= scale
        end
        H[j, j] = scale
    end
    return definite
end

diagonal_size(H::Matrix, j::Int) = j <= size(H, 2) ? abs(@inbounds H[j, j]) : zero(eltype(H))

"`x = (L L')⁻¹ x` for a factor from `factor_cholesky!`."
solve_cholesky!(x::Vector{T}, L::Matrix{T}) where {T} = solve_upper!(solve_lower!(x, L), L)

"`x = L⁻¹ x`. Only the triangles on the diagonal, one register high, are solved entry by entry."
@inline function solve_lower!(x::Vector{T}, L::Matrix{T}) where {T}
    n, W = size(L, 2), width(T)
    @inbounds for first in 1:W:n
        i = Lanes{W}(first)
        last = min(first + W - 1, n)
        if first > 1
            odd = even = zero(Vec{W, T})
            for k in 1:2:(first - 1)
                odd, even = muladd(L[i, k], x[k], odd), muladd(L[i, k + 1], x[k + 1], even)
            end
            known = (odd + even).data
            foreach(j -> @inbounds(x[j] -= known[j - first + 1].value), first:last)
        end
        for j in first:last
            total = x[j]
            for k in first:(j - 1)
                total = muladd(-L[j, k], x[k], total)
            end
            x[j] = total * L[j, j]
        end
    end
    return x
end

"`x = L'⁻¹ x`"
@inline function solve_upper!(x::Vector{T}, L::Matrix{T}) where {T}
    n, W = size(L, 2), width(T)
    whole = n ÷ W * W
    @inbounds for j in n:-1:1
        total = x[j]
        block_end = (j - 1) ÷ W * W + W
        if block_end < whole
            known = zero(Vec{W, T})
            for first in (whole - W + 1):(-W):(block_end + 1)
                known = muladd(L[Lanes{W}(first), j], x[Lanes{W}(first)], known)
            end
            total -= sum(known)
        end
        for k in n:-1:(max(whole, block_end) + 1)
            total = muladd(-L[k, j], x[k], total)
        end
        for k in min(block_end, n):-1:(j + 1)
            total = muladd(-L[k, j], x[k], total)
        end
        x[j] = total * L[j, j]
    end
    return x
end
