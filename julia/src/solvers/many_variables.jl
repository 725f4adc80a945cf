# A term sum of many variables, whose Hessian would cost more than a whole solve without it. Each
# row takes its own steps of limited-memory BFGS, and of conjugate gradients in reverse. The rows
# only share their products with `A` and `C`, and Newton's method finishes any row that this leaves.

"One row. It stands at `workspace.y` with the value `f`, and tries `y - α step` next."
Base.@kwdef mutable struct Member{T} <: Solver{T}
    const newton::Newton{T, TermSumEnergy{T}}
    const workspace::Workspace{T}
    const secants::RecentSecants{T}
    const system::ConjugateGradients{T}
    f::T = 0
    value::T = 0
    size::T = 0
    least::T = 0
    α::T = 0
    iterations::Int = 0
    idle::Int = 0
    done::Bool = false
end

function Member(
    workspace::Workspace{T},
    energy::TermSumEnergy{T},
    system::LinearSystem{T},
    deflation::Deflation{T},
) where {T}
    n = length(workspace.y)
    own = Workspace(workspace.parameters, workspace.terms, n)
    newton = Newton(
        TermSumEnergy(own, energy.activation, energy.ridge, energy.p, energy.quadratic),
        system,
        n,
    )
    secants, own_system = RecentSecants{T}(n), ConjugateGradients{T}(n, deflation)
    return Member{T}(; newton, workspace = own, secants, system = own_system)
end

"""
The members are made as they are needed, and share `system`. The `active` ones have a product to
wait for.
"""
mutable struct ManyVariables{T} <: Solver{T}
    const energy::TermSumEnergy{T}
    const system::LinearSystem{T}
    const deflation::Deflation{T}
    const block::TermSumBlock{T}
    const members::Vector{Member{T}}
    const active::Vector{Member{T}}
    mild::Bool
    stale::Bool
end

function ManyVariables(energy::TermSumEnergy{T}, system::LinearSystem{T}) where {T}
    # Each member holds about twenty vectors of all the variables.
    rows = clamp(2^18 ÷ size(energy.A.value, 2), 1, 6 * TILE)
    return ManyVariables{T}(
        energy,
        system,
        Deflation(energy),
        TermSumBlock(energy, rows),
        Member{T}[],
        Member{T}[],
        false,
        true,
    )
end

function refresh!(solver::ManyVariables)
    solver.stale = true
    return refresh!(solver.energy)
end

group_size(solver::ManyVariables) = size(solver.block.X, 2)

function member(solver::ManyVariables, workspace::Workspace, k::Int)
    k > length(solver.members) &&
        push!(solver.members, Member(workspace, solver.energy, solver.system, solver.deflation))
    return solver.members[k], solver.members[k].workspace
end

"Make the first `count` members active, each with its `y` as the trial point."
function activate!(solver::ManyVariables, count::Int)
    if solver.stale
        share!(solver.deflation, solver.energy)
        steepness = steepness!(solver.energy.v, solver.energy)
        solver.mild, solver.stale = steepness <= most_steepness(size(solver.block.X, 1)), false
    end
    active = copyto!(resize!(solver.active, count), 1, solver.members, 1, count)
    for row in active
        copyto!(row.newton.trial, row.workspace.y)
        row.done = false
    end
    return active
end

"The `value` and the gradient at the trial point of each active row."
function evaluate_trials!(solver::ManyVariables)
    (; block, active) = solver
    foreach(k -> load!(block, k, active[k].newton.trial), eachindex(active))
    multiply!(block, length(active))
    for (k, row) in enumerate(active)
        row.value = weigh!(block, k, row.newton.energy, row.newton.trial)
    end
    multiply_transposed!(block, length(active))
    for (k, (; newton)) in enumerate(active)
        unload!(newton.trial_gradient, block, k, newton.energy, newton.trial)
    end
    return nothing
end

function minimise_together!(solver::ManyVariables{T}, count::Int, limits::Limits{T}) where {T}
    active = activate!(solver, count)
    for row in active
        row.iterations, row.idle, row.secants.count, row.least = 0, 0, 0, Inf
    end
    solver.mild || return nothing
    evaluate_trials!(solver)
    filter!(row -> accept!(row, limits), active)
    while !isempty(active)
        checkpoint()
        evaluate_trials!(solver)
        filter!(row -> judge!(row, limits), active)
    end
    return nothing
end

"Move to the trial point, and choose the next one. Returns whether there is one."
function accept!(row::Member{T}, limits::Limits{T}) where {T}
    (; energy, gradient, step, trial, trial_gradient), y = row.newton, row.workspace.y
    copyto!(y, trial)
    row.size = magnitude(copyto!(gradient, trial_gradient))
    row.idle = is_progress(row.size, row.least, row.value, row.f) ? 0 : row.idle + 1
    row.f, row.least, row.α = row.value, min(row.least, row.size), 1
    status = newton_status(row.f, row.size / convexity(energy), limits.tol, row.idle)
    row.done = status == CONVERGED
    status == MAX_ITER && row.iterations < most_estimates(limits) || return false
    combine!(trial, y, -row.α, direct!(step, row.secants, gradient, row.system.M))
    return true
end

"Accept the trial point, or try a nearer one. Returns whether the row goes on."
function judge!(row::Member{T}, limits::Limits{T}) where {T}
    (; gradient, step, trial, trial_gradient), y = row.newton, row.workspace.y
    decrease = inner(gradient, step)
    if is_acceptable(() -> magnitude(trial_gradient) / row.size, row.value, row.f, row.α * decrease)
        learn!(row.secants, y, gradient, trial, trial_gradient)
        row.iterations += 1
        return accept!(row, limits)
    end
    # Where the slope along the step would vanish, if it were linear.
    share = decrease / (decrease - inner(trial_gradient, step))
    row.α *= share > T(0.1) ? min(share, T(0.5)) : T(0.1)
    combine!(trial, y, -row.α, step)
    return row.α > T(1.0e-4)
end

function minimise!(row::Member{T}, workspace::Workspace{T}, limits::Limits{T}) where {T}
    (; newton, iterations) = row
    row.done && return Outcome{T}(row.f, iterations, CONVERGED, row.size / convexity(newton.energy))
    rest = minimise!(newton, workspace, Limits{T}(limits.tol, limits.max_iter - iterations))
    return Outcome{T}(rest.objective, iterations + rest.iterations, rest.status, rest.error_bound)
end

function adjoint_together!(solver::ManyVariables{T}, count::Int, fresh::Bool) where {T}
    (; block, system), active = solver, activate!(solver, count)
    accuracy, n, factors = adjoint_accuracy(T, fresh), size(block.X, 1), system isa CholeskySystem
    # Each digit takes about three products, and a factor as long as n / 4 of them.
    factors && n < -11 * log10(accuracy) && return nothing
    fresh || evaluate_trials!(solver)
    foreach(row -> restart!(row.newton.step, row.system, row.workspace.dy, accuracy), active)
    for _ in 1:(factors ? n : most_steps(active[1].system))
        isempty(filter!(row -> !is_solved(row.system), active)) && break
        checkpoint()
        multiply_directions!(solver)
        filter!(row -> advance!(row.newton.step, row.system), active)
    end
    filter!(row -> row.done = is_solved(row.system), activate!(solver, count))
    foreach(k -> load!(block, k, active[k].newton.step), eachindex(active))
    multiply!(block, length(active), 1)
    for (k, (; newton, workspace)) in enumerate(active)
        pullback!(block, k, newton.energy, workspace.y, newton.step)
    end
    return nothing
end

"The product of each active row's Hessian with its direction."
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

function adjoint!(row::Member, workspace::Workspace, fresh::Bool)
    # Other rows have used the factor since.
    row.newton.reusable = false
    return row.done || adjoint!(row.newton, workspace, fresh)
end
