"""
Newton's method on the optimality conditions of a `ConicProgram`, from a point near its solution.

The slacks and multipliers are the two parts of one vector `v = s - z`, so they are complementary
and in their cones, and only the two residuals are left. With linear constraints this is the
primal-dual active-set method, and one step from the right active set is exact. With cones it
converges quadratically. `margin` says how far `v` is from a point where its parts have no derivative.

`τ` multiplies `q` and `h`. With `τ = 0` the same steps polish a ray, or a proof of infeasibility.
"""
Base.@kwdef mutable struct Polisher
    const kkt::ConicKKT
    const program::ConicProgram = kkt.program
    const point::ConicPoint = ConicPoint(program)
    const v::Vector{Float64} = zero(program.h)
    const Δs::Vector{Float64} = zero(v)
    const Δz::Vector{Float64} = zero(v)
    const curved::Vector{Float64} = zero(program.q)        # P x
    const dual_residual::Vector{Float64} = zero(program.q) # P x + q + G'z
    const primal_residual::Vector{Float64} = zero(v)       # h - G x - s
    τ::Float64 = 1
    margin::Float64 = 0
    iterations::Int = 0
end

const MOST_POLISHING_STEPS = 8

"Split `v` into the point's slacks and multipliers, and set the frames there."
function project!(polisher::Polisher)
    (; program, kkt, point, v) = polisher
    polisher.margin = minimum(block -> project!(point.s, point.z, kkt.r, block, v), program.cones)
    return polisher
end

"Set the residuals at the point, and return their largest entry, relative to the point."
function measure!(polisher::Polisher)
    (; program, curved, dual_residual, primal_residual, τ) = polisher
    (; x, s, z) = polisher.point
    multiply_curvature!(curved, program, x)
    add_rows!(dual_residual .= curved .+ τ .* program.q, program.G, z)
    slacks!(primal_residual, program, x, τ) .-= s
    size = max(max_norm(x), SMALLEST_SIZE^2, 1 - τ)
    primal_error = relative_residual(primal_residual, s, size)
    forces = max(
        program.curvature * program.largest_curvature * size,
        max_norm(program.q),
        max_norm(z),
    )
    return max(primal_error, max_norm(dual_residual) / max(forces, SMALLEST_SIZE^2, 1 - τ))
end

"Polish `start`. Returns whether the point has come to rest, for the certificate to judge."
function polish!(polisher::Polisher, start::ConicPoint, δ::Float64, τ::Float64 = 1.0)
    (; program, kkt, point, v, Δs, Δz) = polisher
    (; x, z) = point
    polisher.τ = τ
    scale = τ > 0 ? 1.0 : inv(max(max_norm(start.x), max_norm(start.z)))
    x .= scale .* start.x
    needs_multipliers = τ == 0 || has_objective(program)
    v .= scale .* (start.s .- needs_multipliers .* start.z)
    guess_ratios!(last(program.cones), start.s)
    error = measure!(project!(polisher))
    least = Inf
    for step in 1:MOST_POLISHING_STEPS
        factorise!(kkt, step == 1 ? δ : kkt.next_δ) || return false
        set_forces!(kkt, -1.0, polisher.dual_residual)
        to_frame!(kkt.g, kkt, polisher.primal_residual)
        size = clamp(max_norm(x), 1 - τ, 1.0)
        # A linear step may be the last. Otherwise its error need only match that of linearising.
        solve_kkt!(kkt, size * max(eps(), is_linear(program) ? 0.0 : min(error, 1.0e-3)^2 / 10))
        from_frame!(Δs, Δz, kkt, kkt.ν)
        combine!(x, x, 1.0, kkt.x)
        slacks!(v, program, x, τ) .-= z .+ Δz
        polisher.iterations += 1
        isfinite(inner(v, v)) || return false
        before, error = error, measure!(project!(polisher))
        # Rounding, or that of the caller's numbers, can stop it short of its aim.
        has_stopped = before / 2 < error < min(2 * before, 1.0e-5)
        (error <= 5 * AIMED_ERROR || has_stopped) && break
        step > 1 && error > max(2 * least, 1.0e-3) && return false
        least = min(least, error)
    end
    # A wrong active set can leave vast multipliers that cancel, under which any point would pass.
    is_near(now::Vector, then::Vector) = max_norm(now) <= 1.0e4 * (1 + scale * max_norm(then))
    return is_near(x, start.x) && is_near(z, start.z)
end

"""
Whether the last KKT equations were singular. Their regularised solution for an irregular
right-hand side then has a part of the size `1 / δ`.
"""
function was_singular(polisher::Polisher)
    (; program, kkt) = polisher
    irregular(k::Int) = hash(k) % 2048 / 1024 - 1
    map!(irregular, fill!(kkt.x, 0), eachindex(program.q))
    map!(k -> irregular(-k), kkt.ν, eachindex(kkt.ν))
    solve_factored!(kkt.x, kkt.ν, kkt.factor, kkt.E)
    return kkt.δ * max(max_norm(view(kkt.x, eachindex(program.q))), max_norm(kkt.ν)) > 1.0e-3
end
