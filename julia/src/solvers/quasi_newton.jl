# Steps that need no Hessian, from the secants of the steps before (Nocedal and Wright, 2006).

"""
The mean diagonal of `A' diag(p) A`, which is 5 in the default program before training. It leaves
the squared length of each row of `A` in `squares`.
"""
function steepness!(squares::Vector{T}, energy::TermSumEnergy{T}) where {T}
    A, p = energy.A.value, energy.p.value
    total = sum_lanes(squares) do i
        square = zero(squares[i])
        for j in axes(A, 2)
            square = muladd(A[i, j], A[i, j], square)
        end
        p[i] * (squares[i] = square)
    end
    return total / size(A, 2)
end

# Steep terms make kinks, between which these steps can leave a sample that Newton's method alone
# would have solved at once. With few variables a Hessian is cheap, and they stop paying sooner.
const FEW_VARIABLES = 12
most_steepness(n::Int) = n > FEW_VARIABLES ? 50 : 15

"""
The BFGS estimate `inverse` of a term sum's inverse Hessian, which Newton's method follows while the
gradient is larger than `handover`. Each sample begins with the `shared` inverse for a typical
curvature of the terms, scaled by that Hessian's `trace` over the sample's own, which is
`fixed + D'squares`.
"""
Base.@kwdef mutable struct DenseSecants{T}
    const handover::T
    const squares::Vector{T}
    const shared::Matrix{T}
    const inverse::Matrix{T} = zero(shared)
    const move::Vector{T} = shared[:, 1]
    const change::Vector{T} = zero(move)
    const product::Vector{T} = zero(move)
    const spare::Vector{T} = zero(move)
    fixed::T = 0
    trace::T = 0
    usable::Bool = false
    stale::Bool = true
end

# From a gradient of this size on, one Hessian serves the last steps, and the reverse pass of
# training. Without that pass, it is worth its cost only for a few variables.
const HANDOVER_GRADIENT = 2

function DenseSecants(energy::TermSumEnergy{T}) where {T}
    n = size(energy.A.value, 2)
    reverses = !isempty(energy.A.gradient)
    handover = reverses || n <= FEW_VARIABLES ? HANDOVER_GRADIENT : 0
    return DenseSecants{T}(; handover, squares = zero(energy.z), shared = zeros(T, padded(T, n), n))
end

# About the mean of `g″` over the terms of a trained model.
const TYPICAL_CURVATURE = 0.3

function share!(secants::DenseSecants{T}, energy::TermSumEnergy{T}) where {T}
    (; squares, shared, spare) = secants
    p, v = energy.p.value, energy.v
    n = size(shared, 2)
    steepness = steepness!(squares, energy)
    secants.stale = false
    secants.usable = steepness <= most_steepness(n)
    secants.usable || return nothing
    H = fixed_hessian!(secants.inverse, energy)
    secants.fixed = sum(j -> H[j, j], 1:n)
    secants.trace = secants.fixed + TYPICAL_CURVATURE * steepness * n
    each_lane(i -> v[i] = p[i] * TYPICAL_CURVATURE, v)
    secants.usable = factor_cholesky!(add_gram!(H, energy.A.value, v))
    for j in 1:n
        fill!(spare, 0)[j] = 1
        copy_columns!(shared, j, solve_cholesky!(spare, H), 1, n)
    end
    return nothing
end

"Begin a sample at the energy's last point. Returns whether there is an estimate."
function restart!(secants::DenseSecants{T}, energy::TermSumEnergy{T}) where {T}
    secants.stale && share!(secants, energy)
    secants.usable || return false
    (; squares, shared, inverse) = secants
    D = energy.D
    scale = secants.trace / (secants.fixed + sum_lanes(i -> D[i] * squares[i], D))
    each_lane(i -> inverse[i] = shared[i] * scale, shared)
    return 0 < scale < Inf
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
        move[j] = y[j] - move[j]
        change[j] = gradient[j] - change[j]
    end
    ρ = inv(inner(move, change))
    0 < ρ < Inf || return false
    product!(product, inverse, change)
    each_lane(i -> product[i] *= ρ, product)
    combine!(spare, product, -ρ * (1 + inner(change, product)), move)
    subtract_outers!(inverse, spare, move, move, product)
    return true
end

"The last few secants of one sample, newest first, and room for one more: limited-memory BFGS."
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
    curvatures = zeros(T, MOST_SECANTS + 1)
    return RecentSecants{T}(vectors(), vectors(), curvatures, zero(curvatures), 0)
end

"Take in the step from `y` to `next`, unless rounding has left it no curvature."
function learn!(secants::RecentSecants{T}, y, gradient, next, next_gradient) where {T}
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
function direct!(step::V, secants::RecentSecants{T}, gradient::V, M::Deflation{T}) where {T, V}
    (; moves, changes, curvatures, shares, count) = secants
    scale = T(0.2)
    if count > 0
        scale = curvatures[1] / inner(changes[1], precondition!(step, M, changes[1]))
    end
    rest = copyto!(last(moves), gradient)
    for k in 1:count
        shares[k] = inner(moves[k], rest) / curvatures[k]
        combine!(rest, rest, -shares[k], changes[k])
    end
    step .= scale .* precondition!(step, M, rest)
    for k in count:-1:1
        combine!(step, step, shares[k] - inner(changes[k], step) / curvatures[k], moves[k])
    end
    return step
end
