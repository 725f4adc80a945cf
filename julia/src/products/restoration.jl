# Finding a point of a `CurvedRegion` where its tangents show no way, or proving that it has none.

const RESTARTS = 12
const MOST_RESTORING_STEPS = 200

"""
Minimises `Σ (scaleᵢ excessᵢ)²` by Newton's method, damped as by Levenberg and Marquardt. The
`weights` are half the derivatives of that sum in the constraints' values.
"""
Base.@kwdef struct Restoration
    region::CurvedRegion
    scales::Vector{Float64} = zeros(length(region))
    weights::Vector{Float64} = zero(scales)
    gram_weights::Vector{Float64} = zero(scales)
    start::Vector{Float64} = zero(region.u)
    trial::Vector{Float64} = zero(start)
    step::Vector{Float64} = zeros(padded(Float64, length(start)))
    K::Matrix{Float64} = zeros(length(step), length(start))
end

"""
Move `y` into the region, and return `CONVERGED`. The result is `INFEASIBLE` if the `weights` prove
the region empty. It is `STALLED` if no start led to a point or a proof.
"""
function restore!(y::Vector{Float64}, restoration::Restoration)
    start = copyto!(restoration.start, y)
    status = reduce_excess!(y, restoration)
    for attempt in 1:RESTARTS
        status == STALLED || break
        # Starts about the first one take turns with starts about the outputs' mean.
        isodd(attempt) ? copyto!(y, start) : fill!(y, 0)
        status = reduce_excess!(scatter!(y, 2.0^(attempt / 2 - 2), attempt), restoration)
    end
    return status
end

"Move each entry of `y` by up to `radius`, in a way that no symmetry of a program shares."
function scatter!(y::Vector{Float64}, radius::Float64, attempt::Int)
    foreach(j -> y[j] += radius * sin(attempt * j * (j + 12.9)), eachindex(y))
    return y
end

function reduce_excess!(y::Vector{Float64}, restoration::Restoration)
    (; region, weights, trial, step) = restoration
    total = first_total = choose_scales!(restoration, y)
    damping = 1.0e-2
    idle = 0
    for _ in 1:MOST_RESTORING_STEPS
        all(i -> abs(excess(region, i)) <= rounding_error(region, i), eachindex(weights)) && break
        proves_empty(restoration, y) && return INFEASIBLE
        noise = 2 * sum(i -> abs(weights[i]) * rounding_error(region, i), eachindex(weights))
        definite = newton_step!(restoration, damping * sqrt(total))
        after = definite ? weigh!(restoration, combine!(trial, y, -1.0, step)) : Inf
        if after <= total + noise
            idle = after < total - noise ? 0 : idle + 1
            total = after
            copyto!(y, trial)
            damping = max(damping / 8, eps()^2)
            if total < first_total / 100
                total = first_total = choose_scales!(restoration, y)
            end
        else
            weigh!(restoration, y)
            damping *= 8
        end
        (idle > MOST_IDLE_STEPS || damping > inv(eps())) && break
    end
    # The tangents judge a point this near, since they know how far each bound may give way.
    is_near = sqrt(total) <= NEARLY_FEASIBLE * (1 + magnitude(region.u))
    return is_near && !is_clearly_outside(region) ? CONVERGED : STALLED
end

"""
Measure each constraint by its derivatives at `y`, so that its units do not matter, and return the
sum of squares. A curved one that is far off counts for less, so that the linear ones keep holding.
"""
function choose_scales!(restoration::Restoration, y::Vector{Float64})
    (; region, scales) = restoration
    evaluate!(region, y)
    for i in eachindex(scales)
        size = row_length(region, i) + bend(region, i) + region.curved[i] * abs(excess(region, i))
        scales[i] = size > 0 ? inv(size) : 1.0
    end
    return weigh!(restoration, y)
end

"The sum of squares at `y`. This sets the `weights`."
function weigh!(restoration::Restoration, y::Vector{Float64})
    (; region, scales, weights) = restoration
    evaluate!(region, y)
    total = 0.0
    for i in eachindex(weights)
        residual = scales[i] * excess(region, i)
        weights[i] = scales[i] * residual
        total += residual^2
    end
    return total
end

"Put minus Newton's step in `step`, for a Hessian with this `shift`. Returns whether that is definite."
function newton_step!(restoration::Restoration, shift::Float64)
    (; region, scales, weights, gram_weights, step, K) = restoration
    for i in eachindex(weights)
        counts = weights[i] != 0 || region.lower[i] == region.upper[i]
        gram_weights[i] = counts ? scales[i]^2 : 0.0
    end
    add_curvature!(fill!(K, 0), region, weights)
    add_gram!(K, region, gram_weights)
    foreach(j -> K[j, j] += shift, axes(K, 2))
    factor_cholesky!(K) || return false
    solve_cholesky!(add_rows!(fill!(step, 0), region, weights), K)
    return true
end

"""
The sum `Φ = Σ weightsᵢ (cᵢ - boundᵢ)` is quadratic, and is nowhere positive in the region. So if
its minimum exceeds the rounding of the bounds, the region is empty, be it convex or not. The
squares of the linear equalities vanish there too, and adding them can make `Φ` convex.

`Φ` may be flat in some directions, so the minimum is that of `Φ + δ ‖x - y‖² / 2`. Within
`EXCLUDED_DISTANCE` of `y`, the further term is at most half the `margin`, which is `Φ(y)`.
"""
function proves_empty(restoration::Restoration, y::Vector{Float64})
    (; region, scales, weights, gram_weights, step, K) = restoration
    stiffness = 100 * add_curvature!(fill!(K, 0), region, weights)
    add_rows!(fill!(step, 0), region, weights)
    margin = squares = 0.0
    for (i, weight) in enumerate(weights)
        missed = excess(region, i)
        error = max(region.lower_error[i], region.upper_error[i]) + rounding_error(region, i)
        is_plane = !region.curved[i] && region.lower[i] == region.upper[i]
        square = gram_weights[i] = is_plane * stiffness * scales[i]^2
        margin += abs(weight) * (abs(missed) - 2 * error) - 2 * square * error^2
        squares += square * missed^2 / 2
        for (j, a) in derivatives(region, i)
            step[j] += square * missed * a
        end
    end
    margin > 0 || return false
    δ = margin / (EXCLUDED_DISTANCE * (1 + magnitude(y)))^2
    add_gram!(K, region, gram_weights)
    foreach(j -> K[j, j] += δ + noise_share(size(K, 2)) * abs(K[j, j]), axes(K, 2))
    factor_cholesky!(K) || return false
    solve_lower!(step, K)
    return inner(step, step) / 2 < margin / 2 + squares
end
