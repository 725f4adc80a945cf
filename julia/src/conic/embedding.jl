"A point of a `ConicProgram` with its slacks and multipliers, or a step from one."
struct ConicPoint
    x::Vector{Float64}
    s::Vector{Float64}
    z::Vector{Float64}
end

ConicPoint(program::ConicProgram) = ConicPoint(zero(program.q), zero(program.h), zero(program.h))

"`to = factor from`"
function copy_scaled!(to::ConicPoint, from::ConicPoint, factor::Float64)
    to.x .= factor .* from.x
    to.s .= factor .* from.s
    to.z .= factor .* from.z
    return to
end

"""
The primal-dual interior-point method on the homogeneous embedding of a `ConicProgram`, as Goulart
and Chen (2024) state it for a quadratic objective:

    P x + G'z + q τ = 0,    G x + s - h τ = 0,    κ + q'x + h'z + x'P x / τ = 0

It starts anywhere inside the cones, and takes Mehrotra's predictor and corrector steps. In the
limit either `τ > 0`, and `point / τ` is a solution, or `κ > 0`, and the point proves that there is
none. `dual_residual` and `primal_residual` are the left sides of the first two equations.
"""
Base.@kwdef mutable struct Embedding
    const kkt::ConicKKT
    const program::ConicProgram = kkt.program
    const point::ConicPoint = ConicPoint(program)
    const direction::ConicPoint = ConicPoint(program)
    const best::ConicPoint = ConicPoint(program)    # the nearest to a solution so far, over its τ
    const curved::Vector{Float64} = zero(program.q) # P x
    const dual_residual::Vector{Float64} = zero(program.q)
    const primal_residual::Vector{Float64} = zero(program.h)
    const aim::Vector{Float64} = zero(program.h)
    const rotated_residual::Vector{Float64} = zero(kkt.r)
    const rotated_slacks::Vector{Float64} = zero(kkt.r)
    const x_response::Vector{Float64} = zero(kkt.x) # how the step changes with `Δτ / τ`
    const ν_response::Vector{Float64} = zero(kkt.r)
    τ::Float64 = 1
    κ::Float64 = 1
    Δτ::Float64 = 0
    Δκ::Float64 = 0
    conflict::Float64 = 0 # the relative residual that conflicting bounds may leave
    δ::Float64 = REGULARISATION
    growth::Float64 = 1 # of the objective's unit since the start
    iterations::Int = 0
    # Relative errors of the point as a solution, as a proof of infeasibility, and as a ray:
    solution_error::Float64 = Inf
    proof_error::Float64 = Inf
    ray_error::Float64 = Inf
    best_error::Float64 = Inf
    least_error::Float64 = Inf # of any kind, so far
    idle::Int = 0              # steps since that last fell
    lagging::Int = 0           # steps that removed much less of the residuals than they were to
end

"The method for `program`, with the factor that `new_factor(P, E)` gives for those patterns."
function Embedding(new_factor::F, program::ConicProgram) where {F}
    E = HybridRows(rotated_pattern(program))
    return Embedding(; kkt = ConicKKT(; program, E, factor = new_factor(program.P.G, E)))
end

function start!(method::Embedding)
    (; program, point) = method
    fill!(point.x, 0)
    each_block(block -> start!(point.s, point.z, block, program.h), program)
    method.τ = method.κ = method.growth = 1
    method.δ = max(REGULARISATION, method.conflict)
    method.iterations = method.idle = method.lagging = 0
    method.best_error = method.least_error = Inf
    return measure!(method)
end

"""
Follow a point that has outgrown the program's units, which changes only what `δ` is small beside.
A proof or a ray grows without end. So the point must be near a solution, or for the multipliers at
least `κ` must be below `τ` in the first units.
"""
function keep_in_scale!(method::Embedding)
    (; program, point, best, τ) = method
    is_near = method.solution_error < FIRST_POLISH.conic
    size = is_near ? excess_size(max_norm(point.x) / τ) : 1.0
    is_modest = method.κ * method.growth < τ
    force = is_near || is_modest ? excess_size(max_norm(point.z) / τ) : 1.0
    size == force == 1 && return method
    method.growth *= size * force
    resize_units!(program, size, force)
    for each in (point, best)
        each.x ./= size
        each.s ./= size
        each.z ./= force
    end
    method.κ /= size * force
    return measure!(method)
end

"The largest entry of a primal `residual`, beside the point's `size` and the slack in `s`."
@inline function relative_residual(residual::Vector{Float64}, s::Vector{Float64}, size::Float64)
    largest = 0.0
    @inbounds @fastmath for k in eachindex(s)
        largest = max(largest, abs(residual[k]) / (size + abs(s[k])))
    end
    return largest
end

"Set the residuals and the errors at the present point."
function measure!(method::Embedding)
    (; program, curved, dual_residual, primal_residual, τ, κ) = method
    (; x, s, z) = method.point
    (; q, h) = program
    multiply_curvature!(curved, program, x)
    add_rows!(fill!(dual_residual, 0), program.G, z)
    slacks!(primal_residual, program, x, τ)
    primal_residual .= s .- primal_residual
    cost, bound_cost, bending = inner(q, x), inner(h, z), inner(x, curved) / τ
    method.proof_error = method.ray_error = Inf
    if bound_cost < 0
        method.proof_error = max_norm(dual_residual) / -bound_cost
    end
    if cost < 0
        drift = 0.0
        @inbounds @fastmath for k in eachindex(h)
            drift = max(drift, abs(primal_residual[k] + τ * min(h[k], 1.0)))
        end
        method.ray_error = max(drift, max_norm(curved)) / -cost
    end
    forces = max(max_norm(dual_residual), max_norm(curved), τ * max_norm(q))
    dual_residual .+= curved .+ τ .* q
    size = τ * SMALLEST_SIZE + max_norm(x)
    primal_error = relative_residual(primal_residual, s, size)
    dual_error = max_norm(dual_residual) / (τ * SMALLEST_SIZE + forces)
    objective = τ * SMALLEST_SIZE^2 + abs(cost) + abs(bound_cost) + bending
    gap = max(inner(s, z) / τ, κ) / objective
    method.solution_error = has_objective(program) ?
        max(primal_error, dual_error, gap) :
        max(primal_error, κ / τ)
    if method.solution_error < method.best_error
        method.best_error = method.solution_error
        copy_scaled!(method.best, method.point, inv(τ))
    end
    return method
end

"Whether steps lag, as they do if singular equations have no solution."
is_lagging(method::Embedding) = method.lagging >= LAGGING_STEPS.first

"""
Step until one of the errors is at most `target`, and say which: `CONVERGED`, `INFEASIBLE` or
`UNBOUNDED`. Any other status means that the method can go no further. It pauses with `nothing` if it
`is_lagging`.
"""
function advance!(method::Embedding, target::Float64, refutation_target::Float64 = target)
    while true
        method.solution_error <= target && return CONVERGED
        method.proof_error <= refutation_target && return INFEASIBLE
        method.ray_error <= refutation_target && return UNBOUNDED
        is_lagging(method) && return nothing
        method.iterations < MOST_INTERIOR_STEPS || return MAX_ITER
        patience = MOST_IDLE_INTERIOR_STEPS[method.least_error < 1.0e-7 ? :late : :early]
        method.idle < patience && step!(method) || return STALLED
    end
end

residual_size(method::Embedding) = max(
    max_norm(method.dual_residual),
    max_norm(method.primal_residual),
)

"Take one step, or return `false` and leave the point as it is."
function step!(method::Embedding)
    (; program, kkt, point, direction, aim, τ, κ) = method
    (; s, z) = point
    checkpoint()
    each_block(block -> scale!(kkt.r, block, s, z), program)
    factorise!(kkt, method.δ) || return false
    gap = inner(s, z) + τ * κ
    μ = gap / (degree(program) + 1)
    residual = residual_size(method)
    accuracy = STEP_ACCURACY * max(min(residual, μ / τ), eps() * τ)
    accuracy = max(accuracy, method.conflict * max_norm(point.x))
    stiffness = find_response!(method, gap, accuracy)

    copyto!(aim, s)
    copyto!(kkt.g, method.rotated_slacks)
    find_direction!(method, 1.0, τ * κ, gap, stiffness, accuracy)
    σ = (1 - longest_step(method, 1.0))^3
    each_block(block -> aim!(aim, block, s, z, direction.s, direction.z, σ * μ), program)
    to_frame!(kkt.g, kkt, aim)
    κ_aim = τ * κ + method.Δτ * method.Δκ - σ * μ
    find_direction!(method, 1 - σ, κ_aim, gap, stiffness, accuracy)
    method.δ = kkt.next_δ
    isfinite(method.Δτ + inner(direction.s, direction.z)) || return false

    α = TO_BOUNDARY * longest_step(method, inv(TO_BOUNDARY))
    # The embedding's points stay bounded, so a vast step comes of rounding in singular equations.
    is_vast = α * max_norm(direction.x) > 1.0e6 * (τ + max_norm(point.x))
    α > SHORTEST_INTERIOR_STEP && !is_vast || return false
    combine!(point.x, point.x, α, direction.x)
    combine!(s, s, α, direction.s)
    combine!(z, z, α, direction.z)
    method.τ += α * method.Δτ
    method.κ += α * method.Δκ
    method.iterations += 1
    measure!(method)
    expected = (1 - α * (1 - σ)) * residual + 10 * accuracy
    method.lagging += residual_size(method) > 2 * expected
    keep_in_scale!(method)
    error = min(method.solution_error, method.proof_error, method.ray_error)
    method.idle = error < PROGRESS * method.least_error ? 0 : method.idle + 1
    method.least_error = min(method.least_error, error)
    return true
end

# A step is split into the share `θ = Δτ / τ` of the point itself, and a rest `(x, ν)`. The rest
# solves the KKT equations, whose right side is affine in `θ`. The third equation then gives `θ`.
# Using `R z = s`, every term of it reduces to residuals and gaps, so nothing large cancels:
#
#     θ (gap - work(response)) = η gap - κ_aim - z'aim + work(rest at θ = 0)
#
# Here `work = dual_residual'x - primal_residual'ν`, and `η` is the share of the residuals to remove.

function residual_work(method::Embedding)
    return inner(method.dual_residual, method.kkt.x) - inner(method.rotated_residual, method.kkt.ν)
end

"Find the response to `θ`, and return the factor of `θ` in its equation."
function find_response!(method::Embedding, gap::Float64, accuracy::Float64)
    (; kkt, rotated_residual, rotated_slacks) = method
    to_frame!(rotated_residual, kkt, method.primal_residual)
    to_frame!(rotated_slacks, kkt, method.point.s)
    set_forces!(kkt, -1.0, method.dual_residual)
    kkt.g .= 2 .* rotated_slacks .- rotated_residual
    solve_kkt!(kkt, accuracy)
    copyto!(method.x_response, kkt.x)
    copyto!(method.ν_response, kkt.ν)
    return max(gap - residual_work(method), method.τ * method.κ)
end

"Find the direction for `method.aim`, which `kkt.g` holds in the frames."
function find_direction!(method::Embedding, η, κ_aim, gap, stiffness, accuracy)
    (; kkt, point, direction, aim, τ, κ) = method
    set_forces!(kkt, -η, method.dual_residual)
    combine!(kkt.g, kkt.g, -η, method.rotated_residual)
    solve_kkt!(kkt, accuracy)
    θ = (η * gap - κ_aim - inner(point.z, aim) + residual_work(method)) / stiffness
    combine!(direction.x, kkt.x, θ, method.x_response)
    combine!(direction.x, direction.x, θ, point.x)
    from_frame!(direction.s, direction.z, kkt, combine!(kkt.change.ν, kkt.ν, θ, method.ν_response))
    combine!(direction.z, direction.z, θ, point.z)
    direction.s .-= aim .+ θ .* point.s
    method.Δτ = θ * τ
    method.Δκ = -κ_aim / τ - θ * κ
    return nothing
end

"The longest step along the direction, up to `most`, that stays in the cones."
function longest_step(method::Embedding, most::Float64)
    (; point, direction) = method
    α = inv(max(inv(most), -method.Δτ / method.τ, -method.Δκ / method.κ))
    return foldl(method.program.cones; init = α) do longest, block
        longest_step(block, point.s, point.z, direction.s, direction.z, longest)
    end
end
