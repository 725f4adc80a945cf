"""
Cones `‖s[tail]‖ ≤ s[head]`, each over one of the `ranges`, with Nesterov and Todd's scaling (1997).

`R` has three eigenspaces, which a unit vector `u` over the tail defines: `(1, -u)`, `(1, u)`, and
the part of the tail that is orthogonal to `u`. The first takes the head's row of the KKT equations.
The second takes an extra row, `extra_rows[c]`. For the third, the tail's rows stay as they are, and
so stay sparse. They gain the column `-u` of an extra variable, which is free and therefore takes up
their part along `u`.
"""
Base.@kwdef struct SecondOrderCones <: ConeBlock
    ranges::Vector{UnitRange{Int}}
    extra_rows::UnitRange{Int}
    u::Vector{Float64}                                 # by constraint
    stretches::Vector{Float64} = zeros(length(ranges)) # the root of the ratio of successive rₖ
    scratch::Vector{Float64}                           # by variable
end

const ROOT_HALF = sqrt(0.5)

tail(range::UnitRange{Int}) = (first(range) + 1):last(range)

@inline function tail_inner(a::Vector{Float64}, b::Vector{Float64}, range::UnitRange{Int})
    total = 0.0
    @inbounds @simd for k in tail(range)
        total = muladd(a[k], b[k], total)
    end
    return total
end

"`s[head]² - ‖s[tail]‖²`, kept positive where rounding has lost it."
@inline function determinant(s::Vector{Float64}, range::UnitRange{Int})
    head, radius = s[first(range)], sqrt(tail_inner(s, s, range))
    return max(head - radius, eps() * head) * (head + radius)
end

"Scale the tail of `u` to length one, and return the length that it had."
function normalise_tail!(u::Vector{Float64}, range::UnitRange{Int})
    radius = sqrt(tail_inner(u, u, range))
    factor = radius > 0 ? inv(radius) : 0.0
    @inbounds @simd for k in tail(range)
        u[k] *= factor
    end
    if radius == 0
        u[last(range)] = 1
    end
    return radius
end

degree(block::SecondOrderCones) = length(block.ranges)

each_cone(f::F, block::SecondOrderCones) where {F} = foreach(f, block.ranges)

function start!(s::Vector, z::Vector, block::SecondOrderCones, h::Vector)
    for range in block.ranges
        head = first(range)
        foreach(k -> s[k] = z[k] = 0, tail(range))
        s[head] = max(h[head] - sqrt(tail_inner(h, h, range)), 1.0)
        z[head] = inv(s[head])
    end
    return nothing
end

"Set the compliances of cone `c` along `(1, -u)`, across `u`, and along `(1, u)`."
function set_compliances!(r::Vector, block::SecondOrderCones, c::Int, normal, across, along)
    range = block.ranges[c]
    r[first(range)] = normal
    fill!(view(r, tail(range)), across)
    r[block.extra_rows[c]] = along
    return nothing
end

function scale!(r::Vector, block::SecondOrderCones, s::Vector, z::Vector)
    u = block.u
    for (c, range) in enumerate(block.ranges)
        head = first(range)
        s_size, z_size = sqrt(determinant(s, range)), sqrt(determinant(z, range))
        of_s, of_z = inv(s_size), inv(z_size)
        @inbounds @simd for k in tail(range)
            u[k] = s[k] * of_s - z[k] * of_z
        end
        alignment = max((s[head] * z[head] + tail_inner(s, z, range)) * of_s * of_z, 1.0)
        radius = normalise_tail!(u, range) / sqrt(2 + 2 * alignment)
        stretch = block.stretches[c] = radius + sqrt(1 + radius^2)
        across = s_size * of_z
        set_compliances!(r, block, c, across / stretch^2, across, across * stretch^2)
    end
    return nothing
end

function project!(s::Vector, z::Vector, r::Vector, block::SecondOrderCones, v::Vector)
    u = block.u
    margin = Inf
    for (c, range) in enumerate(block.ranges)
        head = first(range)
        copyto!(u, head, v, head, length(range))
        radius = normalise_tail!(u, range)
        margin = min(margin, abs(radius - abs(v[head])))
        if radius <= abs(v[head])
            is_slack = v[head] >= 0
            @inbounds for k in range
                s[k], z[k] = is_slack ? (v[k], 0.0) : (0.0, -v[k])
            end
            compliance = is_slack ? SLACK_COMPLIANCE : 0.0
            set_compliances!(r, block, c, compliance, compliance, compliance)
        else
            s_head = s[head] = (radius + v[head]) / 2
            z_head = z[head] = (radius - v[head]) / 2
            @inbounds @simd for k in tail(range)
                s[k], z[k] = s_head * u[k], -z_head * u[k]
            end
            set_compliances!(r, block, c, 0.0, s_head / z_head, SLACK_COMPLIANCE)
        end
    end
    return margin
end

function load_rows!(E::HybridRows, block::SecondOrderCones, G::HybridRows)
    return foreach(range -> copy_rows!(E, G, tail(range)), block.ranges)
end

function rotate_rows!(E::HybridRows, block::SecondOrderCones, G::HybridRows)
    (; u, scratch) = block
    (; indices, values) = E.G
    @inbounds for (range, extra) in zip(block.ranges, block.extra_rows)
        head = first(range)
        foreach(k -> scratch[indices[k] + 1] = 0, entries(E.G, head))
        for i in tail(range)
            add_row!(scratch, G, i, ROOT_HALF * u[i])
            position = last(entries(E.G, i))
            values[position] = -u[i]
            refresh_row!(E, i, position)
        end
        foreach(k -> values[k] = -scratch[indices[k] + 1], entries(E.G, head))
        add_row!(scratch, G, head, ROOT_HALF)
        for (k, other) in zip(entries(E.G, head), entries(E.G, extra))
            values[other] = scratch[indices[k] + 1]
            values[k] = values[other] + 2 * values[k]
        end
        refresh_row!(E, head)
        refresh_row!(E, extra)
    end
    return nothing
end

function to_frame!(out::Vector, block::SecondOrderCones, v::Vector)
    u = block.u
    for (range, extra) in zip(block.ranges, block.extra_rows)
        head = first(range)
        along = tail_inner(u, v, range)
        out[head] = ROOT_HALF * (v[head] - along)
        out[extra] = ROOT_HALF * (v[head] + along)
        @inbounds @simd for k in tail(range)
            out[k] = v[k] - along * u[k]
        end
    end
    return nothing
end

function from_frame!(Δs::Vector, Δz::Vector, block::SecondOrderCones, ν::Vector, r::Vector)
    u = block.u
    for (range, extra) in zip(block.ranges, block.extra_rows)
        head = first(range)
        # The extra variable is regularised, and so leaves the tail a trace of `u`.
        trace = tail_inner(u, ν, range)
        normal, along = ROOT_HALF * ν[head], ROOT_HALF * ν[extra]
        s_normal, s_along = -r[head] * normal, -r[extra] * along
        Δz[head], Δs[head] = along + normal, s_along + s_normal
        across = r[last(range)]
        @inbounds @simd ivdep for k in tail(range)
            orthogonal = ν[k] - trace * u[k]
            Δz[k] = orthogonal + (along - normal) * u[k]
            Δs[k] = -across * orthogonal + (s_along - s_normal) * u[k]
        end
    end
    return nothing
end

# With `W = √R` and `λ = W z`, this is `s + W (λ \ (W⁻¹Δs ∘ W Δz - μ e))` in the cone's Jordan
# algebra. Each vector is split into its head, its part along `u`, and the rest of its tail.
function aim!(d::Vector, block::SecondOrderCones, s::V, z::V, Δs::V, Δz::V, μ::Float64) where {V}
    u = block.u
    for (range, stretch) in zip(block.ranges, block.stretches)
        head = first(range)
        s_size, z_size = sqrt(determinant(s, range)), sqrt(determinant(z, range))
        η = sqrt(s_size / z_size)
        z_u, Δs_u, Δz_u = tail_inner(u, z, range),
            tail_inner(u, Δs, range),
            tail_inner(u, Δz, range)
        λ = boost(z[head], z_u, stretch) .* η
        a = boost(Δs[head], Δs_u, inv(stretch)) ./ η
        b = boost(Δz[head], Δz_u, stretch) .* η
        steps = with_z = 0.0
        @inbounds @simd for k in tail(range)
            Δs_rest, Δz_rest = Δs[k] - Δs_u * u[k], Δz[k] - Δz_u * u[k]
            d[k] = a[1] * η * Δz_rest + b[1] / η * Δs_rest
            steps += Δs_rest * Δz_rest
            with_z += d[k] * (z[k] - z_u * u[k])
        end
        product_head = a[1] * b[1] + a[2] * b[2] + steps - μ
        product_u = a[1] * b[2] + a[2] * b[1]
        quotient_head = (λ[1] * product_head - λ[2] * product_u - η * with_z) / (s_size * z_size)
        scaled = boost(quotient_head, (product_u - quotient_head * λ[2]) / λ[1], stretch) .* η
        d[head] = s[head] + scaled[1]
        factor = η / λ[1]
        @inbounds @simd for k in tail(range)
            rest = d[k] - quotient_head * η * (z[k] - z_u * u[k])
            d[k] = s[k] + scaled[2] * u[k] + factor * rest
        end
    end
    return nothing
end

"Multiply the part of `(head, along)` on `(1, 1)` by `stretch`, and divide that on `(1, -1)` by it."
@inline function boost(head::Float64, along::Float64, stretch::Float64)
    plus, minus = (head + along) * stretch / 2, (head - along) / stretch / 2
    return plus + minus, plus - minus
end

function longest_step(block::SecondOrderCones, s::V, z::V, Δs::V, Δz::V, α::Float64) where {V}
    fastest = inv(α)
    for range in block.ranges
        fastest = max(fastest, boundary_rate(s, Δs, range), boundary_rate(z, Δz, range))
    end
    return inv(fastest)
end

"""
The inverse of the step length at which `x + α Δx` leaves the cone. The map that takes `x` to
`(1, 0)` keeps the cone, and there the answer is the excess of the step's tail over its head.
"""
function boundary_rate(x::Vector{Float64}, Δx::Vector{Float64}, range::UnitRange{Int})
    head = first(range)
    scale = inv(sqrt(determinant(x, range)))
    mapped_head = (x[head] * Δx[head] - tail_inner(x, Δx, range)) * scale
    factor = (mapped_head + Δx[head]) / (x[head] * scale + 1) * scale
    square = 0.0
    @inbounds @simd for k in tail(range)
        square += (Δx[k] - factor * x[k])^2
    end
    return (sqrt(square) - mapped_head) * scale
end
