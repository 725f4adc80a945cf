"""
The products of many rows of a term sum with `parts`, which are `A` and any `C`, as products of
matrices. Column `k` of `X` has a row's variables, and of `H` its terms and then its quadratic rows.
"""
struct TermSumBlock{T}
    parts::Vector{Matrix{T}}
    X::Matrix{T}
    H::Matrix{T}
end

function TermSumBlock(energy::TermSumEnergy{T}, rows::Int) where {T}
    (; A, quadratic) = energy
    parts = quadratic === nothing ? [A.value] : [A.value, quadratic.C.value]
    height = sum(part -> size(part, 1), parts)
    return TermSumBlock{T}(parts, zeros(T, size(A.value, 2), rows), zeros(T, height, rows))
end

"Set column `k` of `X`."
load!(block::TermSumBlock, k::Int, x::Vector) = copy_columns!(block.X, k, x, 1, length(x))

"`H = [A; C] X` in the first `count` columns, or only `A X` if there is one of the `parts`."
function multiply!(block::TermSumBlock, count::Int, parts::Int = length(block.parts))
    (; X, H), before = block, 0
    for part in view(block.parts, 1:parts)
        add_product!(H, before, part, X, size(X, 1), 1:count, true)
        before += size(part, 1)
    end
    return nothing
end

"`X = [A; C]' H` in the first `count` columns."
function multiply_transposed!(block::TermSumBlock, count::Int)
    return multiply_transposed!(block.X, block.parts, block.H, 1:count)
end

"Between the two products of `evaluate!` at `y`: return `f`, and leave the slopes in column `k`."
function weigh!(block::TermSumBlock{T}, k::Int, energy::TermSumEnergy{T}, y::Vector{T}) where {T}
    (; z, v, w, quadratic), H = energy, block.H
    each_lane(i -> v[i] = z[i] + H[i, k], v)
    f = sum_terms!(energy.activation, energy, v) + energy.ridge * inner(y, y) / 2
    each_lane(i -> H[i, k] = w[i], w)
    quadratic === nothing && return f
    d = quadratic.d.value
    squares = sum_lanes(d) do i
        below = Lanes{length(i)}(length(z) + i.first)
        residual = H[below, k] -= d[i]
        residual * residual
    end
    return f + squares / 2
end

"Between the two products of `hessian_product!`."
function curve!(block::TermSumBlock{T}, k::Int, energy::TermSumEnergy{T}) where {T}
    H, D = block.H, energy.D
    return each_lane(i -> H[i, k] *= D[i], D)
end

"After the second product: write the gradient at `x`, or the Hessian's product with `x`."
function unload!(
    out::Vector{T},
    block::TermSumBlock{T},
    k::Int,
    energy::TermSumEnergy{T},
    x::Vector{T},
) where {T}
    X, ridge = block.X, energy.ridge
    @inbounds for j in eachindex(out)
        out[j] = muladd(ridge, x[j], X[j, k])
    end
    return out
end

"`pullback!`, after the product of `A` with `u`."
function pullback!(block::TermSumBlock{T}, k::Int, energy::TermSumEnergy{T}, y, u) where {T}
    H, v = block.H, energy.v
    each_lane(i -> v[i] = H[i, k], v)
    return pull_terms!(energy, y, u)
end
