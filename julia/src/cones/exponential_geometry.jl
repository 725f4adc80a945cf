# One exponential cone: the closure of `s₂ exp(s₁ / s₂) ≤ s₃` with `s₂ > 0`. Its barrier is
# `f(s) = -log ψ - log s₂ - log s₃`, with the margin `ψ = s₂ log(s₃ / s₂) - s₁`.

const Triple = NTuple{3, Float64}

@inline dot3(a::Triple, b::Triple) = muladd(a[1], b[1], muladd(a[2], b[2], a[3] * b[3]))

@inline function cross3(a::Triple, b::Triple)
    return (a[2] * b[3] - a[3] * b[2], a[3] * b[1] - a[1] * b[3], a[1] * b[2] - a[2] * b[1])
end

@inline unit3(a::Triple) = a .* inv(sqrt(dot3(a, a)))

"The point that equals minus the barrier's gradient there."
const EXPONENTIAL_CENTRE = (-0.8278383990656786, 0.8051020015847954, 1.290927709856958)

"The point of the cone that stands for `z` of its dual. The map is linear."
@inline as_primal(z::Triple) = (z[1] - z[2], -z[1], z[3])

"Whether `s` is strictly inside the cone."
@inline function is_inside(s::Triple)
    (s[2] > 0) & (s[3] > 0) || return false
    return s[2] * log(s[3] / s[2]) > s[1]
end

"The barrier at an interior point `s`, by its `margin` and that margin's gradient, the `slope`."
struct ExponentialBarrier
    s::Triple
    margin::Float64
    slope::Triple
end

@inline function ExponentialBarrier(s::Triple)
    logarithm = log(s[3] / s[2])
    margin = max(s[2] * logarithm - s[1], eps() * abs(s[1]))
    return ExponentialBarrier(s, margin, (-1.0, logarithm - 1, s[2] / s[3]))
end

"`-∇f(s)`: the multiplier that is central for `s`."
@inline function central_multiplier((; s, margin, slope)::ExponentialBarrier)
    return slope .* inv(margin) .+ (0.0, inv(s[2]), inv(s[3]))
end

"""
The slack that is central for `z`. With `t = -1 / (z₁ s₂)`, the equation `-∇f(s) = z` reduces to
`t + log(1 + t) = margin`, which one step of Halley's method solves to 1e-7 from a start within 1%.
"""
@inline function central_slack(z::Triple)
    c = -z[1]
    offset = z[2] / c + 1
    margin = max(offset + log(z[3] / c), eps())
    t = margin * (4 + margin) / (8 + margin)
    # Near the boundary the start is already that exact.
    if margin > 1.0e-3
        excess = t + log(1 + t) - margin
        t -= excess * (1 + t) * (2 + t) / ((2 + t)^2 + excess / 2)
    end
    second = inv(c * t)
    return (second * (offset - 2t), second, (1 + t) / (t * z[3]))
end

"`∇²f(s)⁻¹ b`, and its inner product with `b`. The first equation splits off from the other two."
@inline function solve_hessian((; s, margin, slope)::ExponentialBarrier, b::Triple)
    second, third = s[2] * (b[2] + b[1] * slope[2]), s[3] * (b[3] + b[1] * slope[3])
    shared = s[2] * (second + third)
    scale = inv(2 * s[2] + margin)
    p, q = (shared + margin * second) * scale, (shared + margin * third) * scale
    x = (slope[2] * s[2] * p + slope[3] * s[3] * q + b[1] * margin^2, s[2] * p, s[3] * q)
    return x, (b[1] * margin)^2 + second * p + third * q
end

"`∇³f(s)[u, v]`"
@inline function third_derivative((; s, margin, slope)::ExponentialBarrier, u::Triple, v::Triple)
    per_second, per_third, per_margin = inv(s[2]), inv(s[3]), inv(margin)
    u₂, u₃, v₂, v₃ = u[2] * per_second, u[3] * per_third, v[2] * per_second, v[3] * per_third
    u_bend, v_bend = u₂ - u₃, v₂ - v₃
    u_rise, v_rise = dot3(slope, u) * per_margin, dot3(slope, v) * per_margin
    on_slope = -(s[2] * u_bend * v_bend * per_margin + 2 * u_rise * v_rise) * per_margin
    on_bend = (u₃ * v₃ - u₂ * v₂ - u_bend * v_rise - v_bend * u_rise) * per_margin
    second = on_bend - 2 * u₂ * v₂ * per_second
    third = -slope[3] * (on_bend + u_bend * v_bend * per_margin) - 2 * u₃ * v₃ * per_third
    return on_slope .* slope .+ (0.0, second, third)
end

"The ratio `s₁ / s₂` of a projection is sought within this distance of zero."
const FARTHEST_RATIO = 1.0e14

"""
The parts of `v = s - z` on the curved boundaries are `s = a (ρ, 1, exp ρ)` and
`z = b (-1, ρ - 1, exp -ρ)`. The first two entries of `v` give `a` and `b` for any `ρ` (Friberg,
2023). This returns them times their common denominator, and that.
"""
@inline function boundary_weights(v::Triple, ρ::Float64)
    return muladd(ρ - 1, v[1], v[2]), muladd(-ρ, v[2], v[1]), muladd(ρ, ρ - 1, 1.0)
end

"""
The third entry of `v` decides `ρ`. This is its excess, scaled so that nothing overflows, with the
derivative of that. `decay` is `exp(-|ρ|)`.
"""
@inline function boundary_excess(v::Triple, ρ::Float64, decay::Float64)
    a, b, denominator = boundary_weights(v, ρ)
    third, third_slope = v[3] * denominator * decay, v[3] * (2ρ - 1) * decay
    if ρ >= 0
        return a - b * decay^2 - third, v[1] + (v[2] + 2b) * decay^2 - third_slope + third
    end
    return a * decay^2 - b - third, (v[1] + 2a) * decay^2 + v[2] - third_slope - third
end

"That `ρ` and its decay, by Newton's method from `guess`, in a bracket on which `a, b > 0`."
function boundary_ratio(v::Triple, guess::Float64)
    limited(ρ::Float64) = clamp(ρ, -FARTHEST_RATIO, FARTHEST_RATIO)
    low = v[1] > 0 ? limited(1 - v[2] / v[1]) : -FARTHEST_RATIO
    high = v[2] > 0 ? limited(v[1] / v[2]) : FARTHEST_RATIO
    ρ = clamp(guess, low, max(low, high))
    last_move = Inf
    for _ in 1:200
        decay = exp(-abs(ρ))
        excess, slope = boundary_excess(v, ρ, decay)
        low, high = excess > 0 ? (low, ρ) : (ρ, high)
        move = -excess / slope
        if abs(move) <= 3.0e-8 && slope > 0
            return ρ + move, decay * (1 + (abs(ρ) - abs(ρ + move)))
        end
        if !(low <= ρ + move <= high && abs(move) < last_move / 2)
            # The bracket may span many orders of magnitude.
            move = sinh((asinh(low) + asinh(high)) / 2) - ρ
        end
        high - low <= 64 * eps() * abs(ρ) && break
        last_move = abs(move)
        ρ += move
    end
    return ρ, exp(-abs(ρ))
end
