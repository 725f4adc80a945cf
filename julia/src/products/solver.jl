# A solve under constraints of degree two, from start to end.

"""
Minimises an energy on each sample's `CurvedRegion`. Each step in `steps.jl` has the solver `linear`
minimise a quadratic `model` on the region's tangents, with the program's own barrier.

The vectors have an entry for each constraint, in its stated units, from the last such solve.
"""
Base.@kwdef mutable struct ProductSolver{T} <: Solver{T}
    const energy::OpaqueEnergy{T}
    const region::CurvedRegion
    const model::QuadraticObjective
    const linear::ConstrainedSolver{Float64}
    const workspace::Workspace{Float64} # of `linear`
    const restoration::Restoration = Restoration(; region)
    const multipliers::Vector{Float64} = zeros(length(region))
    const penalties::Vector{Float64} = zero(multipliers)
    const lengths::Vector{Float64} = zero(multipliers)   # of the tangents' rows
    const predicted::Vector{Float64} = zero(multipliers) # the tangents' values at their solution
    const augmentations::Vector{Float64} = zero(multipliers)
    const step::Vector{Float64} = zero(region.u)
    const correction::Vector{Float64} = zero(step) # for the constraints' curvature along the step
    point::Point = Point(length(step))
    trial::Point = Point(length(step))
    is_shifted::Bool = false    # whether the model had to be made convex along the constraints
    escapes::Int = 0            # from points that may be saddles
    verdict::Status = CONVERGED # or why no point was found
end

function ProductSolver(
    energy::Energy{T},
    workspace::Workspace{T},
    set::FeasibleSet,
    products::Matrix{Int},
    τ::Float64,
) where {T}
    n = length(workspace.y)
    region = CurvedRegion(set, products, n)
    model = QuadraticObjective(; P = zeros(padded(Float64, n), n), smoothing = τ)
    own = Workspace(Dict{Symbol, Parameter{Float64}}(), n, n)
    linear = ConstrainedSolver(model, own, region.tangent_set, τ, CholeskySystem{Float64}(n))
    foreach(part -> reserve!(workspace, part...), own.parts)
    opaque = OpaqueEnergy(energy, n, true)
    return ProductSolver{T}(; energy = opaque, region, model, linear, workspace = own)
end

refresh!(solver::ProductSolver) = refresh!(solver.energy)

"The products come in once the minimiser without them is known this closely."
const FIRST_TOLERANCE = 1.0e-3

function minimise!(solver::ProductSolver{T}, workspace::Workspace, stopping::Stopping) where {T}
    (; region, linear, restoration) = solver
    solver.verdict = check_bounds!(restoration.weights, widen!(region, 0.0))
    solver.verdict == CONVERGED || return give_up!(solver, workspace, solver.verdict)
    linear.energy.μ = convexity(solver.energy)
    linear.centre.fixed .= region.lower .== region.upper
    solver.escapes = 0
    y = solver.point.y
    all(isfinite, workspace.y) ? copyto!(y, workspace.y) : fill!(y, 0)

    # Without a given start, the energy thus chooses among the local minimisers.
    first_steps = 0
    if iszero(y)
        widen!(region, Inf)
        first_steps = descend!(solver, FIRST_TOLERANCE, stopping.max_iter).iterations
        solver.verdict == CONVERGED || return give_up!(solver, workspace, solver.verdict)
    end
    # A disc of radius zero has no tangent at its only point, and so the steps get a tiny one.
    widen!(region, THIN)
    outcome = descend!(solver, Float64(stopping.tol) / 2, stopping.max_iter - first_steps)
    widen!(region, 0.0)
    solver.verdict == CONVERGED || return give_up!(solver, workspace, solver.verdict)

    status = outcome.status
    if status != CONVERGED || !round_inside!(workspace.y, solver)
        status = status == CONVERGED ? STALLED : status
        verdict = restore!(solver.point.y, restoration)
        verdict == INFEASIBLE && return give_up!(solver, workspace, INFEASIBLE)
        found = verdict == CONVERGED && round_inside!(workspace.y, solver)
        found || return give_up!(solver, workspace, status == NON_FINITE ? status : STALLED)
        solver.point.f = evaluate!(solver.point.gradient, solver.energy, workspace.y)
    end
    save!(workspace, solver)
    error_bound = certified_error(solver, outcome)
    if status == CONVERGED && stopping.tol < error_bound < Inf
        status = STALLED
    elseif status == CONVERGED && solver.is_shifted
        status = DEGENERATE
    end
    return Outcome{T}(objective(solver), first_steps + outcome.iterations, status, error_bound)
end

"`INFEASIBLE`, with the `proof`, if no value meets the two bounds of some constraint."
function check_bounds!(proof::Vector{Float64}, region::CurvedRegion)
    (; lower, upper, lower_error, upper_error) = region
    for i in eachindex(proof)
        crossing = lower[i] - upper[i]
        if !(crossing <= lower_error[i] + upper_error[i])
            fill!(proof, 0)[i] = 1
            return INFEASIBLE
        end
    end
    return CONVERGED
end

"The energy with the barrier, in which a linear constraint has a normal of length one."
function objective(solver::ProductSolver)
    (; region, linear) = solver
    total = solver.point.f
    linear.τ > 0 || return total
    for i in 1:length(region), side in (Side(i, 1), Side(i, -1))
        unit = region.curved[i] ? 1.0 : linear.region.lengths[i]
        room = slack(region, side, region.values[i]) / unit
        if !linear.centre.fixed[i] && room < DISTANT_BOUND
            total -= linear.τ * log(max(room, floatmin()))
        end
    end
    return total
end

"The error bound of the rounded result. It is infinite unless all the constraints are convex."
function certified_error(solver::ProductSolver{T}, outcome::Outcome) where {T}
    (; region, linear, restoration, point) = solver
    outcome.error_bound < UNKNOWN_ERROR || return Inf
    is_convex(region, restoration.K, restoration.gram_weights) || return Inf
    result = solver.trial.y
    narrowing = eps(T) * (magnitude(result) + magnitude(point.gradient) / linear.energy.μ)
    return outcome.error_bound + rounding_distance(linear, result) + narrowing
end

"Return NaN in place of a point. For an empty region the saved multipliers are the proof."
function give_up!(solver::ProductSolver{T}, workspace::Workspace{T}, status::Status) where {T}
    proof = solver.restoration.weights
    fill!(workspace.saved, Inf)
    saved = view(workspace.saved, eachindex(proof))
    status == INFEASIBLE ? saved .= proof ./ maximum(abs, proof) : fill!(saved, 0)
    fill!(workspace.y, NaN)
    return Outcome{T}(NaN, 0, status, Inf)
end

"Save the state of `linear`, with its slacks restated for the tangents at the result."
function save!(workspace::Workspace, solver::ProductSolver)
    (; linear, lengths) = solver
    linear.linear.upper_slack .*= lengths ./ linear.region.lengths
    linear.linear.lower_slack .*= lengths ./ linear.region.lengths
    save!(solver.workspace, linear)
    copyto!(solver.workspace.saved, solver.multipliers)
    return copyto!(workspace.saved, solver.workspace.saved)
end
