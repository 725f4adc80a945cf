"""
The first constraints of a program. Each is an inequality, an equality or absent, and that can
change with the sample. An equality has `s = 0` and any `z`, and an absent constraint has `z = 0`.
"""
struct LinearCones <: ConeBlock
    is_inequality::Vector{Bool}
    is_absent::Vector{Bool}
end

LinearCones(count::Int) = LinearCones(zeros(Bool, count), zeros(Bool, count))

Base.eachindex(block::LinearCones) = eachindex(block.is_inequality)

degree(block::LinearCones) = count(block.is_inequality)

"The compliance of an equality or of an absent constraint."
fixed_compliance(block::LinearCones, k::Int) = @inbounds block.is_absent[k] * SLACK_COMPLIANCE

# A far bound starts with its own slack, so that it adds nothing large to the residual.
function start!(s::Vector, z::Vector, block::LinearCones, h::Vector)
    @inbounds for k in eachindex(block)
        slack = max(h[k], 1.0)
        s[k] = ifelse(block.is_inequality[k], slack, 0.0)
        z[k] = ifelse(block.is_inequality[k], inv(slack), 0.0)
    end
    return nothing
end

function scale!(r::Vector, block::LinearCones, s::Vector, z::Vector)
    @inbounds @simd ivdep for k in eachindex(block)
        r[k] = ifelse(block.is_inequality[k], s[k] / z[k], fixed_compliance(block, k))
    end
    return nothing
end

function project!(s::Vector, z::Vector, r::Vector, block::LinearCones, v::Vector)
    margin = floatmax()
    @inbounds @fastmath for k in eachindex(block)
        margin = min(margin, ifelse(block.is_inequality[k], abs(v[k]), margin))
        is_slack = block.is_absent[k] | (block.is_inequality[k] & (v[k] >= 0))
        s[k] = ifelse(is_slack, v[k], 0.0)
        z[k] = ifelse(is_slack, 0.0, -v[k])
        r[k] = ifelse(is_slack, SLACK_COMPLIANCE, 0.0)
    end
    return margin
end

load_rows!(E::HybridRows, block::LinearCones, G::HybridRows) = copy_rows!(E, G, eachindex(block))
rotate_rows!(::HybridRows, ::LinearCones, ::HybridRows) = nothing
to_frame!(::Vector, ::LinearCones, ::Vector) = nothing
each_cone(::F, ::LinearCones) where {F} = nothing

function from_frame!(Δs::Vector, Δz::Vector, block::LinearCones, ν::Vector, r::Vector)
    @inbounds @simd ivdep for k in eachindex(block)
        Δs[k] = ifelse(block.is_inequality[k], -r[k] * ν[k], 0.0)
        Δz[k] = ifelse(block.is_absent[k], 0.0, ν[k])
    end
    return nothing
end

function aim!(d::Vector, block::LinearCones, s::V, z::V, Δs::V, Δz::V, μ::Float64) where {V}
    @inbounds @simd ivdep for k in eachindex(block)
        d[k] = ifelse(block.is_inequality[k], s[k] + (Δs[k] * Δz[k] - μ) / z[k], 0.0)
    end
    return nothing
end

function longest_step(block::LinearCones, s::V, z::V, Δs::V, Δz::V, α::Float64) where {V}
    fastest = inv(α)
    @inbounds @fastmath for k in eachindex(block)
        counts = block.is_inequality[k]
        slack, multiplier = ifelse(counts, s[k], 1.0), ifelse(counts, z[k], 1.0)
        rate = max(-Δs[k] * multiplier, -Δz[k] * slack) / (slack * multiplier)
        fastest = max(fastest, ifelse(counts, rate, 0.0))
    end
    return inv(fastest)
end
