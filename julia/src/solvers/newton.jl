"""
Newton's method with backtracking (Algorithm 1 of the thesis), for a strongly convex energy. It
stops once `‖∇f‖ / μ ≤ tol`. Its adjoint is Theorem 2: solve `H u = dy` and pull `u` back.

With `secants`, the first steps need no Hessian. They go on while each halves the gradient.
"""
mutable struct Newton{T, E <: Energy{T}} <: Solver{T}
    const energy::E
    const system::LinearSystem{T}
    const secants::Union{Nothing, DenseSecants{T}}
    const gradient::Vector{T}
    const step::Vector{T}
    const trial::Vector{T}
    const trial_gradient::Vector{T}
    reusable::Bool # whether the factor at hand describes this row near its present point
end

function Newton(energy::Energy{T}, system::LinearSystem{T}, n::Int, secants = nothing) where {T}
    x = zeros(T, n)
    return Newton(energy, system, secants, x, copy(x), copy(x), copy(x), false)
end

function refresh!(newton::Newton)
    newton.secants === nothing || (newton.secants.stale = true)
    return refresh!(newton.energy)
end

# A factor is kept while each step shrinks the gradient at least this much.
const CONTRACTION = 0.15
# Training at this tolerance or above also keeps it for the reverse pass.
const LOOSE_TOLERANCE = 1.0e-4

function minimise!(newton::Newton{T}, workspace::Workspace{T}, limits::Limits{T}) where {T}
    (; energy, system, secants, gradient, step) = newton
    y, μ = workspace.y, convexity(energy)
    f = evaluate!(gradient, energy, y)
    isfinite(f) || (f = evaluate!(gradient, energy, fill!(y, 0)))
    size = least = magnitude(gradient)
    newton.reusable, estimates = false, true
    iterations = idle = 0
    while true
        status = newton_status(f, size / μ, limits.tol, idle)
        if status != MAX_ITER || iterations >= limits.max_iter
            newton.reusable &= limits.tol >= LOOSE_TOLERANCE
            return Outcome{T}(f, iterations, status, status == NON_FINITE ? Inf : size / μ)
        end
        estimates = estimates &&
            secants !== nothing &&
            size > secants.near &&
            iterations < most_estimates(limits) &&
            (iterations == 0 ? restart!(secants, energy) : learn!(secants, y, gradient))
        if estimates
            direct!(step, secants::DenseSecants{T}, y, gradient)
        else
            newton.reusable || factorise!(system, energy)
            solve_system!(step, system, energy, gradient, min(T(0.1), sqrt(size)))
        end
        before, size_before = f, size
        f = backtrack!(newton, y, f, size)
        size = magnitude(gradient)
        newton.reusable = !estimates && size <= T(CONTRACTION) * size_before
        estimates &= size <= size_before / 2
        idle = is_progress(size, least, f, before) ? 0 : idle + 1
        least = min(least, size)
        iterations += 1
    end
end

"Steps without a Hessian leave the rest of `max_iter` to Newton's, which need fewer."
most_estimates(limits::Limits) = limits.max_iter ÷ 3

"Below the rounding of `f` and of its gradient, further steps only wander."
is_progress(size::T, least::T, f::T, before::T) where {T} = size < T(0.9) * least ||
    f < before - rounding(before)

const MOST_IDLE_STEPS = 4

"Why to stop with this error `bound`, after `idle` steps without progress. `MAX_ITER` is no reason."
function newton_status(f::Real, bound::Real, tol::Real, idle::Int)
    isfinite(f + bound) || return NON_FINITE
    return bound <= tol ? CONVERGED : idle >= MOST_IDLE_STEPS ? STALLED : MAX_ITER
end

"""
Armijo's test of a step from `f` to `value`, along a slope that promises `decrease`. Near the optimum
the fall is lost to rounding, and only `shrinkage()`, the ratio of the gradients, shows progress.
"""
@inline function is_acceptable(shrinkage::F, value::T, f::T, decrease::T) where {F, T}
    value <= f - T(1.0e-4) * decrease + rounding(f) && return true
    return value <= f + sqrt(eps(T)) * (1 + abs(f)) && shrinkage() <= 0.5
end

rounding(f::T) where {T} = 8 * eps(T) * (1 + abs(f))

function magnitude(x::Vector)
    square = inner(x, x)
    return isfinite(square) ? sqrt(square) : norm(x)
end

"Move `y` against `newton.step`, halving it until `f` falls. Returns the new `f`."
function backtrack!(newton::Newton{T}, y::Vector{T}, f::T, size::T) where {T}
    (; energy, gradient, step, trial, trial_gradient) = newton
    decrease, α = inner(gradient, step), one(T)
    for _ in 1:60
        value = evaluate!(trial_gradient, energy, combine!(trial, y, -α, step))
        if is_acceptable(() -> magnitude(trial_gradient) / size, value, f, α * decrease)
            copyto!(y, trial)
            copyto!(gradient, trial_gradient)
            return value
        end
        α /= 2
    end
    return evaluate!(gradient, energy, y)
end

adjoint_accuracy(::Type{T}, fresh::Bool) where {T} = fresh ? T(1.0e-3) : eps(T)^T(0.75)

function adjoint!(newton::Newton{T}, workspace::Workspace{T}, fresh::Bool) where {T}
    (; energy, system, step) = newton
    fresh || evaluate!(newton.gradient, energy, workspace.y)
    factored = (fresh && newton.reusable) || factorise!(system, energy)
    solved = solve_system!(step, system, energy, workspace.dy, adjoint_accuracy(T, fresh))
    pullback!(energy, workspace.y, step)
    return factored && solved
end
