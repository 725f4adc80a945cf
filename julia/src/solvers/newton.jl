"""
Newton's method with backtracking (Algorithm 1 of the thesis), for a `μ`-strongly convex energy. Its
error bound is `‖∇f‖ / μ`. Its adjoint is Theorem 2: solve `H u = dy` and pull `u` back.

With `secants`, the first steps are quasi-Newton steps. They go on while each halves the gradient.
"""
mutable struct Newton{T, E <: Energy{T}} <: Solver{T}
    const energy::E
    const system::HessianSystem{T}
    const secants::Union{Nothing, DenseSecants{T}}
    const gradient::Vector{T}
    const step::Vector{T}
    const trial::Vector{T}
    const trial_gradient::Vector{T}
    reusable::Bool # whether the factor at hand describes this sample near its present point
    quasi::Bool    # whether this sample may still take quasi-Newton steps
end

function Newton(energy::Energy{T}, system::HessianSystem{T}, n::Int, secants = nothing) where {T}
    x = zeros(T, n)
    return Newton(energy, system, secants, x, copy(x), copy(x), copy(x), false, false)
end

function refresh!(newton::Newton)
    if newton.secants !== nothing
        newton.secants.stale = true
    end
    return refresh!(newton.energy)
end

"A Cholesky factor is kept while each step shrinks the error bound to this share."
const CONTRACTION = 0.15

function minimise!(newton::Newton{T}, workspace::Workspace{T}, stopping::Stopping{T}) where {T}
    (; energy, gradient) = newton
    y = workspace.y
    f = evaluate!(gradient, energy, y)
    if !isfinite(f)
        f = evaluate!(gradient, energy, fill!(y, 0))
    end
    newton.reusable = false
    newton.quasi = newton.secants !== nothing
    start = Progress(f, magnitude(gradient) / convexity(energy))
    outcome = drive(progress -> step!(newton, y, progress, stopping), start, stopping)
    newton.reusable &= stopping.tol >= LOOSE_TOLERANCE
    return outcome
end

function step!(newton::Newton{T}, y::Vector{T}, progress::Progress{T}, stopping::Stopping) where {T}
    (; energy, system, gradient, step) = newton
    μ = convexity(energy)
    size_before = progress.error_bound * μ
    if newton.quasi
        newton.quasi = quasi_newton_step!(newton, y, size_before, progress.iterations, stopping)
    end
    if !newton.quasi
        newton.reusable || factorise!(system, energy)
        solve_system!(step, system, energy, gradient, min(T(0.1), sqrt(size_before)))
    end
    f = descend!(newton, y, progress.objective, size_before)
    size = magnitude(gradient)
    newton.reusable = !newton.quasi && size <= T(CONTRACTION) * size_before
    newton.quasi &= size <= size_before / 2
    return after_step(progress, f, size / μ, has_fallen(T, progress.objective, f))
end

"Write a BFGS step to `newton.step`, unless Newton's is now the better one. Returns whether it did."
function quasi_newton_step!(newton::Newton{T}, y, size::T, iterations::Int, stopping) where {T}
    (; energy, gradient) = newton
    secants = newton.secants::DenseSecants{T}
    size > secants.handover && iterations < most_quasi_newton_steps(stopping) || return false
    usable = iterations == 0 ? restart!(secants, energy) : learn!(secants, y, gradient)
    usable && direct!(newton.step, secants, y, gradient)
    return usable
end

"Quasi-Newton steps leave the rest of `max_iter` to Newton's method, which needs fewer."
most_quasi_newton_steps(stopping::Stopping) = stopping.max_iter ÷ 3

"Move `y` against `newton.step` until the energy falls below `f`, and return its new value."
function descend!(newton::Newton{T}, y::Vector{T}, f::T, size::T) where {T}
    (; energy, gradient, step, trial, trial_gradient) = newton
    decrease = inner(gradient, step)
    value = Ref(f)
    accepted = backtrack(one(T)) do α
        @inline
        value[] = evaluate!(trial_gradient, energy, combine!(trial, y, -α, step))
        is_acceptable(() -> magnitude(trial_gradient) / size, value[], f, α * decrease)
    end
    accepted > 0 || return evaluate!(gradient, energy, y)
    copyto!(y, trial)
    copyto!(gradient, trial_gradient)
    return value[]
end

function adjoint_accuracy(::Type{T}, training::Bool) where {T}
    return training ? T(TRAINING_ACCURACY.free) : full_accuracy(T)
end

function adjoint!(newton::Newton{T}, workspace::Workspace{T}, training::Bool) where {T}
    (; energy, system, step) = newton
    training || evaluate!(newton.gradient, energy, workspace.y)
    factored = (training && newton.reusable) || factorise!(system, energy)
    solved = solve_system!(step, system, energy, workspace.dy, adjoint_accuracy(T, training))
    pullback!(energy, workspace.y, step)
    return factored && solved
end
