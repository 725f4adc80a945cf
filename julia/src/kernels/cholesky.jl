"""
    factor_cholesky!(H) -> definite

Overwrite the lower triangle of `H = L L'`, whose columns are padded, with `L`, and its diagonal
with `1 / Lⱼⱼ`. A pivot lost to rounding is raised to a small positive number, so the factor still
gives a descent direction, and the result is then `false`. The method is left-looking, in panels.
"""
function factor_cholesky!(H::Matrix{T}) where {T}
    definite = true
    for first in 1:PANEL:size(H, 2)
        checkpoint(length(H))
        diagonal = ntuple(c -> diagonal_size(H, first + c - 1), Val(PANEL))
        first > 1 && add_outers!(H, H, Returns(-one(T)), 1:(first - 1), first)
        left = size(H, 2) - first + 1
        definite &= @nif 4 (k -> left == k) (k -> factor_panel!(H, first, diagonal, Val(k)))
    end
    return definite
end

"""
Factorise the `K` columns from `first` on, whose `diagonal` had these sizes at the start. Their top
triangle is eliminated in registers, without square roots, and the rest follows in one pass.
"""
@generated function factor_panel!(H::Matrix{T}, first::Int, diagonal::Tuple, ::Val{K}) where {T, K}
    W = width(T)
    return inlined(
        quote
            definite = true
            @raw H begin
                @nexprs $K c -> @nexprs $K r -> r >= c && (a_r_c = H[first + r - 1, first + c - 1])
                @nexprs $K c -> begin
                    if !(a_c_c > eps(T) * diagonal[c])
                        a_c_c = max(sqrt(eps(T)) * diagonal[c], eps(T))
                        definite = false
                    end
                    inverse = inv(a_c_c)
                    scale_c = @fastmath sqrt(inverse)
                    # Here Julia 1.10 cannot expand an `if` without an `else`.
                    @nexprs $K k -> k > c &&
                        begin
                            factor_k_c = -a_k_c * inverse
                            @nexprs $K r -> r >= k && (a_r_k = muladd(a_r_c, factor_k_c, a_r_k))
                        end
                end
                for top in ((first - 1) ÷ $W * $W + 1):$W:length(H)
                    i = Lanes{$W}(top)
                    @nexprs $K k -> begin
                        column_k = H[i, first + k - 1]
                        @nexprs $K c -> c < k && (column_k = muladd(column_c, factor_k_c, column_k))
                        H[i, first + k - 1] = column_k * scale_k
                    end
                end
                @nexprs $K c -> H[first + c - 1, first + c - 1] = scale_c
            end
            return definite
        end,
    )
end

diagonal_size(H::Matrix, j::Int) = j <= size(H, 2) ? abs(@inbounds H[j, j]) : zero(eltype(H))

"`x = (L L')⁻¹ x` for a factor from `factor_cholesky!`."
solve_cholesky!(x::Vector{T}, L::Matrix{T}) where {T} = solve_upper!(solve_lower!(x, L), L)

"`x = L⁻¹ x`. Only the triangles on the diagonal, one register high, are solved entry by entry."
@inline function solve_lower!(x::Vector{T}, L::Matrix{T}) where {T}
    n, W = size(L, 2), width(T)
    @raw x L for first in 1:W:n
        i = Lanes{W}(first)
        last = min(first + W - 1, n)
        odd = even = zero(Vec{W, T})
        for k in 1:2:(first - 1)
            odd, even = muladd(L[i, k], x[k], odd), muladd(L[i, k + 1], x[k + 1], even)
        end
        known = (odd + even).data
        if W == 4 && last == first + 3
            solve_triangle!(x, L, first, map(each -> each.value, known))
            continue
        end
        for j in first:last
            total = x[j] - @inbounds known[j - first + 1].value
            for k in first:(j - 1)
                total = muladd(-L[j, k], x[k], total)
            end
            x[j] = total * L[j, j]
        end
    end
    return x
end

"Solve the triangle of four unknowns from `first` on, in registers. `known` is what the others add."
@inline function solve_triangle!(x::Raw, L::Raw, first::Int, known::Tuple)
    @nexprs 4 r -> begin
        total = x[first + r - 1] - known[r]
        @nexprs 4 c -> c < r && (total = muladd(-L[first + r - 1, first + c - 1], x_c, total))
        x_r = total * L[first + r - 1, first + r - 1]
        x[first + r - 1] = x_r
    end
    return nothing
end

"`x = L'⁻¹ x`. Four unknowns at a time share a pass over those that are known."
@inline function solve_upper!(x::Vector{T}, L::Matrix{T}) where {T}
    n, W = size(L, 2), width(T)
    whole = n ÷ W * W
    @raw x L begin
        for j in n:-1:(n ÷ 4 * 4 + 1)
            total = x[j]
            for k in n:-1:(j + 1)
                total = muladd(-L[k, j], x[k], total)
            end
            x[j] = total * L[j, j]
        end
        for last in (n ÷ 4 * 4):-4:4
            block_end = cld(last, W) * W
            @nexprs 4 c -> known_c = zero(Vec{W, T})
            for first in (whole - W + 1):(-W):(block_end + 1)
                i = Lanes{W}(first)
                @nexprs 4 c -> known_c = muladd(L[i, last + 1 - c], x[i], known_c)
            end
            @nexprs 4 c -> total_c = x[last + 1 - c] - sum(known_c)
            for rows in (
                    n:-1:(max(whole, block_end) + 1),
                    min(block_end, n):-1:(last + 1),
                ), k in rows
                @nexprs 4 c -> total_c = muladd(-L[k, last + 1 - c], x[k], total_c)
            end
            @nexprs 4 c -> begin
                @nexprs 4 r -> r < c &&
                    (total_c = muladd(-L[last + 1 - r, last + 1 - c], x_r, total_c))
                x_c = total_c * L[last + 1 - c, last + 1 - c]
                x[last + 1 - c] = x_c
            end
        end
    end
    return x
end
