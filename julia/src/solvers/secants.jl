# Steps that need no Hessian, from the secants of the steps before (Nocedal and Wright, 2006).

"""
The BFGS estimate `inverse` of a term sum's inverse Hessian, which Newton's method follows while the
gradient is larger than `near`. Each row begins with the `shared` inverse for a typical curvature of
the terms, scaled to its own. `fixed` and `varying` are the traces of that Hessian's two parts.
"""
mutable struct DenseSecants{T}
    const near::T
    const shared::Matrix{T}
    const inverse::Matrix{T}
    const move::Vector{T}
    const change::Vector{T}
    const product::Vector{T}
    const spare::Vector{T}
    fixed::T
    varying::T
    weights::T
    usable::Bool
    stale::Bool
end

function DenseSecants{T}(n::Int, near::Real) where {T}
    H, x = zeros(T, padded(T, n), n), zeros(T, padded(T, n))
    return DenseSecants{T}(near, H, copy(H), x, copy(x), copy(x), copy(x), 0, 0, 0, false, true)
end

"""
Whether the terms are soft enough for such steps. Steep ones make kinks, between which these steps can
leave a row that Newton's method alone would have solved at once.
"""
function is_mild(energy::TermSumEnergy)
    A, p = energy.A.value, energy.p.value
    return sum(j -> sum_lanes(i -> A[i, j] * A[i, j] * p[i], p), axes(A, 2)) <=
        MOST_STEEPNESS * size(A, 2)
end

# The mean diagonal of `A' diag(p) A`, which is 5 in the default program before training.
const MOST_STEEPNESS = 50

# About the mean of `g″` over the terms of a trained model.
const TYPICAL_CURVATURE = 0.3

function share!(secants::DenseSecants{T}, energy::TermSumEnergy{T}) where {T}
    secants.usable, secants.stale = is_mild(energy), false
    secants.usable || return nothing
    (; shared, spare), H = secants, fixed_hessian!(secants.inverse, energy)
    p, v, n = energy.p.value, energy.v, size(H, 2)
    trace() = sum(j -> H[j, j], 1:n)
    secants.fixed, secants.weights = trace(), sum_lanes(i -> v[i] = p[i] * TYPICAL_CURVATURE, v)
    add_gram!(H, energy.A.value, v)
    secants.varying = trace() - secants.fixed
    secants.usable = factor_cholesky!(H)
    for j in 1:n
        fill!(spare, 0)[j] = 1
        copyto!(shared, (j - 1) * length(spare) + 1, solve_cholesky!(spare, H), 1, n)
    end
    return nothing
end

"Begin a row at the energy's last point. Returns whether there is an estimate."
function restart!(secants::DenseSecants{T}, energy::TermSumEnergy{T}) where {T}
    secants.stale && share!(secants, energy)
    (; shared, inverse, fixed, varying), D = secants, energy.D
    scale = (fixed + varying) / (fixed + varying * sum_lanes(i -> D[i], D) / secants.weights)
    each_lane(i -> inverse[i] = shared[i] * scale, shared)
    return secants.usable && 0 < scale < Inf
end

"`step = inverse * gradient`, from the point `y`."
function direct!(step::V, secants::DenseSecants{T}, y::V, gradient::V) where {T, V <: Vector{T}}
    copyto!(secants.move, y)
    copyto!(secants.change, gradient)
    return copyto!(step, 1, product!(secants.product, secants.inverse, gradient), 1, length(step))
end

"Take in the step that has led to `y`. Returns whether rounding has left it any curvature."
function learn!(secants::DenseSecants{T}, y::V, gradient::V) where {T, V <: Vector{T}}
    (; inverse, move, change, product, spare) = secants
    @inbounds for j in eachindex(y)
        move[j], change[j] = y[j] - move[j], gradient[j] - change[j]
    end
    ρ = inv(inner(move, change))
    0 < ρ < Inf || return false
    product!(product, inverse, change)
    each_lane(i -> product[i] *= ρ, product)
    combine!(spare, product, -ρ * (1 + inner(change, product)), move)
    subtract_outers!(inverse, spare, move, move, product)
    return true
end

"The last few secants of one row, newest first, and room for one more: limited-memory BFGS."
mutable struct RecentSecants{T}
    const moves::Vector{Vector{T}}
    const changes::Vector{Vector{T}}
    const curvatures::Vector{T}
    const shares::Vector{T}
    count::Int
end

const MOST_SECANTS = 6

function RecentSecants{T}(n::Int) where {T}
    vectors() = Vector{T}[zeros(T, n) for _ in 0:MOST_SECANTS]
    return RecentSecants{T}(
        vectors(),
        vectors(),
        zeros(T, MOST_SECANTS + 1),
        zeros(T, MOST_SECANTS),
        0,
    )
end

"Take in the step from `y` to `next`, unless rounding has left it no curvature."
function learn!(
    secants::RecentSecants{T},
    y::V,
    gradient::V,
    next::V,
    next_gradient::V,
) where {T, V <: Vector{T}}
    (; moves, changes, curvatures) = secants
    move = combine!(last(moves), next, -one(T), y)
    curvatures[end] = inner(move, combine!(last(changes), next_gradient, -one(T), gradient))
    0 < last(curvatures) < Inf || return nothing
    for k in MOST_SECANTS:-1:1
        moves[k], moves[k + 1] = moves[k + 1], moves[k]
        changes[k], changes[k + 1] = changes[k + 1], changes[k]
        curvatures[k], curvatures[k + 1] = curvatures[k + 1], curvatures[k]
    end
    secants.count = min(secants.count + 1, MOST_SECANTS)
    return nothing
end

"The two-loop recursion. Before any secant, it takes the Hessian for a few times `M`."
function direct!(
    step::Vector{T},
    secants::RecentSecants{T},
    gradient::Vector{T},
    M::Deflation{T},
) where {T}
    (; moves, changes, curvatures, shares, count) = secants
    scale = count == 0 ?
        T(0.2) :
        curvatures[1] / inner(changes[1], precondition!(step, M, changes[1]))
    rest = copyto!(last(moves), gradient)
    for k in 1:count
        shares[k] = inner(moves[k], rest) / curvatures[k]
        combine!(rest, rest, -shares[k], changes[k])
    end
    precondition!(step, M, rest) .*= scale
    for k in count:-1:1
        combine!(step, step, shares[k] - inner(changes[k], step) / curvatures[k], moves[k])
    end
    return step
end
