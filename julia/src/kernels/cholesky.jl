"""
    factor_cholesky!(H) -> definite

Overwrite the lower triangle of `H = L L'`, whose columns are padded, with `L`, and its diagonal
with `1 / Lⱼⱼ`. A pivot lost to rounding is raised to a small positive number, so the factor still
gives a direction of descent, and the result is then `false`.
"""
function factor_cholesky!(H::Matrix{T}) where {T}
    W, definite = width(T), true
    @inbounds for j in axes(H, 2)
        checkpoint(length(H))
        least = eps(T) * abs(H[j, j])
        blocks = ((j - 1) ÷ W * W + 1):W:size(H, 1)
        for first in blocks
            i = Lanes{W}(first)
            column = H[i, j]
            for k in 1:(j - 1)
                column = muladd(H[i, k], -H[j, k], column)
            end
            H[i, j] = column
        end
        pivot = H[j, j]
        if !(pivot > least)
            pivot, definite = max(sqrt(eps(T)) * least / eps(T), eps(T)), false
        end
        scale = inv(@fastmath sqrt(pivot))
        for first in blocks
            H[Lanes{W}(first), j] *= scale
        end
        H[j, j] = scale
    end
    return definite
end

"`x = (L L')⁻¹ x` for a factor from `factor_cholesky!`."
function solve_cholesky!(x::Vector{T}, L::Matrix{T}) where {T}
    n = size(L, 2)
    @inbounds for j in 1:n
        total = x[j]
        for k in 1:(j - 1)
            total = muladd(-L[j, k], x[k], total)
        end
        x[j] = total * L[j, j]
    end
    @inbounds for j in n:-1:1
        total = x[j]
        for k in n:-1:(j + 1)
            total = muladd(-L[k, j], x[k], total)
        end
        x[j] = total * L[j, j]
    end
    return x
end
