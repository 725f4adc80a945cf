"""
The block of a region's own bounds. Each finite side of a constraint has a slack and a multiplier,
unless the `centre` has found the constraint to be fixed. A slack moves along with `y` and is not
computed from it, so a tiny one keeps its relative accuracy.

The saved state is each constraint's `upper_slack` and `lower_slack`. A slack is zero where its side
is active, and infinite where that side does nothing. `errors` says how far each constraint's value
may be from what its slacks say.
"""
Base.@kwdef struct LinearBlock <: ConstraintBlock
    region::Region
    centre::Centre
    upper_slack::Vector{Float64} = zeros(length(region))
    lower_slack::Vector{Float64} = zeros(length(region))
    errors::Vector{Float64} = zeros(length(region))
    sides::Vector{Side} = Side[]
    # Each of the rest has one entry for each side.
    s::Vector{Float64} = Float64[]
    λ::Vector{Float64} = Float64[]
    s₀::Vector{Float64} = Float64[] # where the direction begins
    λ₀::Vector{Float64} = Float64[]
    Δs::Vector{Float64} = Float64[]
    Δλ::Vector{Float64} = Float64[]
    ratio::Vector{Float64} = Float64[] # λ / s, as it was last factorised
end

function start!(block::LinearBlock, values::Vector{Float64})
    (; region, centre, sides, s) = block
    empty!(sides)
    empty!(s)
    for i in eachindex(values), side in (Side(i, 1), Side(i, -1))
        edge = bound(region, side)
        # Where rounding has left no slack, the bound moves by that much.
        room = max(slack(region, side, values[i]), eps() * (abs(edge) + LEAST_SHARE))
        if !centre.fixed[i] && room < DISTANT_BOUND
            push!(sides, side)
            push!(s, room)
        end
    end
    for vector in (block.λ, block.s₀, block.λ₀, block.Δs, block.Δλ, block.ratio)
        resize!(vector, length(sides))
    end
    return true
end

centre!(block::LinearBlock, t::Float64) = block.λ .= t ./ block.s

degree(block::LinearBlock) = length(block.sides)

add_multipliers!(w::Vector{Float64}, block::LinearBlock) = add_by_constraint!(w, block, block.λ)

"Add each side's entry of `x`, with the side's sign, to its constraint's entry of `out`."
function add_by_constraint!(out::Vector{Float64}, block::LinearBlock, x::Vector{Float64})
    @inbounds for (k, side) in enumerate(block.sides)
        out[side.index] += side.sign * x[k]
    end
    return out
end

function centrality(block::LinearBlock, t::Float64)
    (; s, λ) = block
    root = sqrt(t)
    total = 0.0
    @inbounds @simd for k in eachindex(λ)
        total += (@fastmath(sqrt(λ[k] * s[k])) - root)^2
    end
    return total
end

function linearise!(kkt::KKT, block::LinearBlock)
    block.ratio .= block.λ ./ block.s
    for (side, ratio) in zip(block.sides, block.ratio)
        kkt.curvature[side.index] += ratio
    end
    foreach(i -> kkt.curvature[i] = Inf, block.centre.independent)
    return nothing
end

# The linearised condition `λ Δs + s Δλ = aim - λ s` gives `Δλ = aim / s - λ - (λ / s) Δs`. Its
# first two terms are the force, and `set_direction!` adds the last.
function aim!(kkt::KKT, block::LinearBlock, t::Float64, share::Float64)
    (; s, λ, Δs, Δλ) = block
    if share == 0
        Δλ .= t ./ s .- λ
    else
        Δλ .= (t .- share .* Δs .* Δλ) ./ s .- λ
    end
    return add_by_constraint!(kkt.force, block, Δλ)
end

function set_direction!(block::LinearBlock, changes::Vector{Float64})
    copyto!(block.s₀, block.s)
    copyto!(block.λ₀, block.λ)
    map!(side -> -side.sign * changes[side.index], block.Δs, block.sides)
    block.Δλ .-= block.ratio .* block.Δs
    return nothing
end

step_to_boundary(block::LinearBlock) = step_to_zero(block.s₀, block.Δs)

multiplier_step(block::LinearBlock) = damped_step(step_to_zero(block.λ₀, block.Δλ))

function barrier_slope(block::LinearBlock)
    return -sum(k -> block.Δs[k] / block.s₀[k], eachindex(block.Δs); init = 0.0)
end

function complementarity(block::LinearBlock, α::Float64)
    (; s, λ, Δs, Δλ) = block
    β = multiplier_step(block)
    after = 0.0
    @inbounds @simd for k in eachindex(λ)
        after += (λ[k] + β * Δλ[k]) * (s[k] + α * Δs[k])
    end
    return inner(λ, s), after
end

function move_slacks!(block::LinearBlock, α::Float64)
    (; s, s₀, Δs) = block
    α == 0 ? copyto!(s, s₀) : combine!(s, s₀, α, Δs)
    return all(>(0), s) ? log_barrier(s) : Inf
end

"`-Σ log s`. One logarithm serves as many slacks as keep their product in range."
function log_barrier(s::Vector{Float64})
    logarithms = 0.0
    product = 1.0
    for slack in s
        product *= slack
        if !(1.0e-100 < product < 1.0e100)
            logarithms += log(product)
            product = 1.0
        end
    end
    return -(logarithms + log(product))
end

function move_multipliers!(block::LinearBlock, t::Float64)
    (; s, λ) = block
    combine!(λ, block.λ₀, multiplier_step(block), block.Δλ)
    # Multipliers far from `t / s` would make the curvature useless.
    λ .= clamp.(λ .* s, 1.0e-10 * t, 1.0e10 * t) ./ s
    return nothing
end

"""
Compare the constraints' `values`, at a point of length `size`, with what the slacks say. A
difference that is more than rounding goes to `kkt.drift`, so that the next step mends it.
"""
function measure_drift!(kkt::KKT, block::LinearBlock, values::Vector{Float64}, size::Float64)
    (; region, centre, sides, s, errors) = block
    drift = fill!(kkt.drift, 0)
    function compare!(i::Int, expected::Float64, edge::Float64)
        errors[i] = abs(values[i] - expected)
        drift[i] = errors[i] > 32 * eps() * (size + abs(edge)) ? values[i] - expected : 0.0
    end
    foreach(i -> compare!(i, centre.values[i], 0.0), centre.independent)
    for (k, side) in enumerate(sides)
        # Of a constraint's two sides, the nearer one says where it is.
        k > 1 && sides[k - 1].index == side.index && s[k - 1] < s[k] && continue
        edge = bound(region, side)
        compare!(side.index, edge - side.sign * s[k], edge)
    end
    return nothing
end

"Say that no side takes part in the solution, until `record_slack!` says otherwise."
function clear_solution!(block::LinearBlock)
    fill!(block.upper_slack, Inf)
    fill!(block.lower_slack, Inf)
    fill!(block.errors, 0)
    return block
end

slacks_of(block::LinearBlock, side::Side) = side.sign > 0 ? block.upper_slack : block.lower_slack
recorded_slack(block::LinearBlock, side::Side) = slacks_of(block, side)[side.index]
record_slack!(block::LinearBlock, side::Side, s::Float64) = slacks_of(block, side)[side.index] = s

"Record both sides of the independent fixed constraints as active."
function record_fixed!(block::LinearBlock)
    return foreach(i -> block.upper_slack[i] = block.lower_slack[i] = 0, block.centre.independent)
end

"The curvature of constraint `i` at the recorded solution, for a barrier of weight `t`."
function curvature(block::LinearBlock, i::Int, t::Float64)
    of_side(slack::Float64) = slack == 0 ? Inf : t / slack^2
    return of_side(block.upper_slack[i]) + of_side(block.lower_slack[i])
end

state_size(block::LinearBlock) = 2 * length(block.region)

function save!(state::AbstractVector, block::LinearBlock)
    m = length(block.region)
    for i in 1:m
        state[i] = block.upper_slack[i]
        state[m + i] = block.lower_slack[i]
    end
    return nothing
end

function restore!(kkt::KKT, block::LinearBlock, state::AbstractVector, t::Float64)
    m = length(block.region)
    for i in 1:m
        block.upper_slack[i] = state[i]
        block.lower_slack[i] = state[m + i]
        kkt.curvature[i] += curvature(block, i, t)
    end
    return nothing
end
