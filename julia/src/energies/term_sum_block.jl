"""
The matrix-vector products of a term sum, done for many samples at once as matrix products. `parts`
is `[A]` or `[A, C]`. Sample `k` has its variables in `X[:, k]`, and `[A; C] X[:, k]` in `H[:, k]`.

A gradient or a Hessian product takes five steps: `load!`, `multiply!`, then `weigh!` or `curve!`
respectively, `multiply_transposed!` and `unload!`.
"""
struct TermSumBlock{T}
    parts::Vector{Matrix{T}}
    X::Matrix{T}
    H::Matrix{T}
end

function TermSumBlock(energy::TermSumEnergy{T}, samples::Int) where {T}
    (; A, quadratic) = energy
    parts = quadratic === nothing ? [A.value] : [A.value, quadratic.C.value]
    height = sum(part -> size(part, 1), parts)
    return TermSumBlock{T}(parts, zeros(T, size(A.value, 2), samples), zeros(T, height, samples))
end

"Set column `k` of `X`."
load!(block::TermSumBlock, k::Int, x::Vector) = copy_columns!(block.X, k, x, 1, length(x))

"`H = [A; C] X` in the first `count` columns, or only `A X` if `parts` is 1."
function multiply!(block::TermSumBlock, count::Int, parts::Int = length(block.parts))
    (; X, H) = block
    before = 0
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

"Given `H[:, k] = [A; C] y`, return `f(y)` and set `H[:, k] = [w; C y - d]`."
function weigh!(block::TermSumBlock{T}, k::Int, energy::TermSumEnergy{T}, y::Vector{T}) where {T}
    (; z, v, w, quadratic) = energy
    H = block.H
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

"Given `H[:, k] = [A; C] u`, set `H[:, k] = [diag(D) A; C] u`."
function curve!(block::TermSumBlock{T}, k::Int, energy::TermSumEnergy{T}) where {T}
    H, D = block.H, energy.D
    return each_lane(i -> H[i, k] *= D[i], D)
end

"`out = X[:, k] + ridge x`, which completes the gradient at `x`, or the Hessian's product with `x`."
function unload!(out::Vector, block::TermSumBlock, k::Int, energy::TermSumEnergy, x::Vector)
    X, ridge = block.X, energy.ridge
    @inbounds for j in eachindex(out)
        out[j] = muladd(ridge, x[j], X[j, k])
    end
    return out
end

"`pullback!` for sample `k`, given that `H[:, k]` begins with `A u`."
function pullback!(block::TermSumBlock{T}, k::Int, energy::TermSumEnergy{T}, y, u) where {T}
    H, v = block.H, energy.v
    each_lane(i -> v[i] = H[i, k], v)
    return finish_pullback!(energy, y, u)
end
