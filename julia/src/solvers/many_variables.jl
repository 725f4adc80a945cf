# A term sum of many variables, whose Hessian would cost more than a whole solve without it. Each
# sample takes its own steps of limited-memory BFGS, and of conjugate gradients in reverse. The
# samples only share their products with `A` and `C`, and Newton's method finishes any sample that
# this leaves.

"One sample of a group. It stands at `workspace.y`, and tries `y - α step`, where the energy has `value`."
Base.@kwdef mutable struct Member{T} <: Solver{T}
    const newton::Newton{T, TermSumEnergy{T}}
    const workspace::Workspace{T}
    const secants::RecentSecants{T}
    const system::ConjugateGradients{T}
    progress::Progress{T} = Progress(T(Inf), T(Inf))
    value::T = 0
    α::T = 0
    done::Bool = false
end

"""
The members are made as they are needed, and share `system`. The `active` ones have a product to
wait for. `mild` says that the terms are not too steep for quasi-Newton steps.
"""
Base.@kwdef mutable struct ManyVariables{T} <: Solver{T}
    const energy::TermSumEnergy{T}
    const system::HessianSystem{T}
    const block::TermSumBlock{T}
    const deflation::Deflation{T} = Deflation(energy)
    const members::Vector{Member{T}} = []
    const active::Vector{Member{T}} = []
    mild::Bool = false
    stale::Bool = true
end

function ManyVariables(energy::TermSumEnergy{T}, system::HessianSystem{T}) where {T}
    # Each member holds about twenty vectors of all the variables.
    samples = clamp(2^18 ÷ size(energy.A.value, 2), 1, 6 * TILE)
    return ManyVariables{T}(; energy, system, block = TermSumBlock(energy, samples))
end

function Member(solver::ManyVariables{T}, first::Workspace{T}) where {T}
    (; activation, ridge, p, quadratic) = solver.energy
    n = length(first.y)
    workspace = Workspace(first.parameters, first.terms, n)
    newton = Newton(TermSumEnergy(workspace, activation, ridge, p, quadratic), solver.system, n)
    system = ConjugateGradients{T}(n, solver.deflation)
    return Member{T}(; newton, workspace, secants = RecentSecants{T}(n), system)
end

function refresh!(solver::ManyVariables)
    solver.stale = true
    return refresh!(solver.energy)
end

group_size(solver::ManyVariables) = size(solver.block.X, 2)

function member(solver::ManyVariables, workspace::Workspace, k::Int)
    k > length(solver.members) && push!(solver.members, Member(solver, workspace))
    return solver.members[k], solver.members[k].workspace
end

"Make the first `count` members active, each with its `y` as the trial point."
function activate!(solver::ManyVariables, count::Int)
    if solver.stale
        share!(solver.deflation, solver.energy)
        steepness = steepness!(solver.energy.v, solver.energy)
        solver.mild = steepness <= most_steepness(size(solver.block.X, 1))
        solver.stale = false
    end
    active = copyto!(resize!(solver.active, count), 1, solver.members, 1, count)
    for sample in active
        copyto!(sample.newton.trial, sample.workspace.y)
        sample.done = false
    end
    return active
end

"The `value` and the gradient at the trial point of each active sample."
function evaluate_trials!(solver::ManyVariables)
    (; block, active) = solver
    foreach(k -> load!(block, k, active[k].newton.trial), eachindex(active))
    multiply!(block, length(active))
    for (k, sample) in enumerate(active)
        sample.value = weigh!(block, k, sample.newton.energy, sample.newton.trial)
    end
    multiply_transposed!(block, length(active))
    for (k, (; newton)) in enumerate(active)
        unload!(newton.trial_gradient, block, k, newton.energy, newton.trial)
    end
    return nothing
end

function minimise_together!(solver::ManyVariables{T}, count::Int, stopping::Stopping{T}) where {T}
    active = activate!(solver, count)
    for sample in active
        sample.secants.count = 0
        sample.progress = Progress(T(Inf), T(Inf))
    end
    solver.mild || return nothing
    evaluate_trials!(solver)
    start(sample::Member) = Progress(sample.value, trial_bound(sample))
    filter!(sample -> accept!(sample, start(sample), stopping), active)
    while !isempty(active)
        checkpoint()
        evaluate_trials!(solver)
        filter!(sample -> try_step!(sample, stopping), active)
    end
    return nothing
end

"The error bound at the trial point."
trial_bound(sample::Member) = magnitude(sample.newton.trial_gradient) /
    convexity(sample.newton.energy)

"Move to the trial point, which makes this `progress`, and choose the next. Returns whether there is one."
function accept!(sample::Member{T}, progress::Progress{T}, stopping::Stopping{T}) where {T}
    (; gradient, step, trial, trial_gradient) = sample.newton
    y = copyto!(sample.workspace.y, trial)
    copyto!(gradient, trial_gradient)
    status = status_at(progress, stopping.tol)
    sample.progress = progress
    sample.done = status == CONVERGED
    status == MAX_ITER && progress.iterations < most_quasi_newton_steps(stopping) || return false
    sample.α = 1
    combine!(trial, y, -sample.α, direct!(step, sample.secants, gradient, sample.system.M))
    return true
end

"Accept the trial point, or try a nearer one. Returns whether the sample goes on."
function try_step!(sample::Member{T}, stopping::Stopping{T}) where {T}
    (; gradient, step, trial, trial_gradient) = sample.newton
    (; progress, value) = sample
    y = sample.workspace.y
    decrease = inner(gradient, step)
    shrinkage() = trial_bound(sample) / progress.error_bound
    if is_acceptable(shrinkage, value, progress.objective, sample.α * decrease)
        learn!(sample.secants, y, gradient, trial, trial_gradient)
        descended = has_fallen(T, progress.objective, value)
        next = after_step(progress, value, trial_bound(sample), descended)
        return accept!(sample, next, stopping)
    end
    # Where the slope along the step would vanish, if it were linear.
    share = decrease / (decrease - inner(trial_gradient, step))
    sample.α *= share > T(0.1) ? min(share, T(0.5)) : T(0.1)
    combine!(trial, y, -sample.α, step)
    return sample.α > T(1.0e-4)
end

function minimise!(sample::Member{T}, workspace::Workspace{T}, stopping::Stopping{T}) where {T}
    sample.done && return Outcome(sample.progress, CONVERGED)
    iterations = sample.progress.iterations
    remaining = Stopping{T}(stopping.tol, stopping.max_iter - iterations)
    rest = minimise!(sample.newton, workspace, remaining)
    return Outcome{T}(rest.objective, iterations + rest.iterations, rest.status, rest.error_bound)
end

function adjoint_together!(solver::ManyVariables{T}, count::Int, training::Bool) where {T}
    block = solver.block
    active = activate!(solver, count)
    accuracy = adjoint_accuracy(T, training)
    n = size(block.X, 1)
    factors = solver.system isa CholeskySystem
    # Each digit takes about three products, and a factor as long as n / 4 of them.
    factors && n < -11 * log10(accuracy) && return nothing
    training || evaluate_trials!(solver)
    for sample in active
        restart!(sample.newton.step, sample.system, sample.workspace.dy, accuracy)
    end
    for _ in 1:(factors ? n : most_steps(active[1].system))
        isempty(filter!(sample -> !is_solved(sample.system), active)) && break
        checkpoint()
        multiply_directions!(solver)
        filter!(sample -> advance!(sample.newton.step, sample.system), active)
    end
    filter!(sample -> sample.done = is_solved(sample.system), activate!(solver, count))
    foreach(k -> load!(block, k, active[k].newton.step), eachindex(active))
    multiply!(block, length(active), 1)
    for (k, (; newton, workspace)) in enumerate(active)
        pullback!(block, k, newton.energy, workspace.y, newton.step)
    end
    return nothing
end

"The product of each active sample's Hessian with its direction."
function multiply_directions!(solver::ManyVariables)
    (; block, active) = solver
    foreach(k -> load!(block, k, active[k].system.direction), eachindex(active))
    multiply!(block, length(active))
    foreach(k -> curve!(block, k, active[k].newton.energy), eachindex(active))
    multiply_transposed!(block, length(active))
    for (k, (; newton, system)) in enumerate(active)
        unload!(system.product, block, k, newton.energy, system.direction)
    end
    return nothing
end

function adjoint!(sample::Member, workspace::Workspace, training::Bool)
    # Other samples have used the factor since.
    sample.newton.reusable = false
    return sample.done || adjoint!(sample.newton, workspace, training)
end
