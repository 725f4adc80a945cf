"Three vectors, the `basis`, and the `dual` ones whose inner products with them are the identity."
struct Frame
    basis::NTuple{3, Triple}
    dual::NTuple{3, Triple}
end

const AXES = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))

"""
Exponential cones, each over the three constraints from one of `heads` on, with the scaling and the
corrector of Dahl and Andersen (2022). `ratios` are the last values of `s₁ / s₂`, from which a
projection starts. `columns` are those of each cone's rows of `G` that have an entry.
"""
Base.@kwdef struct ExponentialCones <: ConeBlock
    heads::StepRange{Int, Int}
    frames::Vector{Frame} = fill(Frame(AXES, AXES), length(heads))
    barriers::Vector{ExponentialBarrier} = fill(
        ExponentialBarrier(EXPONENTIAL_CENTRE),
        length(heads),
    )
    central_slacks::Vector{Triple} = fill(EXPONENTIAL_CENTRE, length(heads))
    compliances::Vector{Triple} = copy(central_slacks)
    ratios::Vector{Float64} = zeros(length(heads))
    columns::Vector{Triple} = Triple[]
end

@inline triple(v::Vector{Float64}, head::Int) = @inbounds (v[head], v[head + 1], v[head + 2])

@inline function store!(v::Vector{Float64}, head::Int, values::Triple)
    @inbounds v[head], v[head + 1], v[head + 2] = values
    return nothing
end

@inline coordinates(vectors::NTuple{3, Triple}, v::Triple) = map(e -> dot3(e, v), vectors)

@inline function combination(vectors::NTuple{3, Triple}, weights::Triple)
    return weights[1] .* vectors[1] .+ weights[2] .* vectors[2] .+ weights[3] .* vectors[3]
end

degree(block::ExponentialCones) = 3 * length(block.heads)

each_cone(f::F, block::ExponentialCones) where {F} = foreach(k -> f(k:(k + 2)), block.heads)

function start!(s::Vector, z::Vector, block::ExponentialCones, ::Vector)
    for head in block.heads
        store!(s, head, EXPONENTIAL_CENTRE)
        store!(z, head, EXPONENTIAL_CENTRE)
    end
    return nothing
end

"A point counts as central, with no second secant equation, below this excess of `μ μ̃` over one."
const CENTRAL_EXCESS = 1.0e-4

# `R⁻¹` is the multiple `μ` of the barrier's Hessian, updated as by BFGS so that it takes `s` to `z`,
# and the central slack of `z` to the central multiplier of `s`. That is a sum of three dyads.
function scale!(r::Vector, block::ExponentialCones, slacks::Vector, multipliers::Vector)
    # Each cone's steps depend on each other, and short loops let several cones overlap.
    map!(head -> ExponentialBarrier(triple(slacks, head)), block.barriers, block.heads)
    map!(head -> central_slack(triple(multipliers, head)), block.central_slacks, block.heads)
    @inbounds for (c, head) in enumerate(block.heads)
        s, z = triple(slacks, head), triple(multipliers, head)
        barrier, s̃ = block.barriers[c], block.central_slacks[c]
        z̃ = central_multiplier(barrier)
        μ = max(dot3(s, z) / 3, eps() * abs(s[3] * z[3]))
        excess = μ * dot3(s̃, z̃) / 3 - 1
        if excess > CENTRAL_EXCESS
            δs, δz, weight = s .- μ .* s̃, z .- μ .* z̃, inv(3 * μ * excess)
        else
            δs, δz, weight = AXES[1], z̃ .- (3 / barrier.margin) .* barrier.slope, μ / 6
        end
        normal = cross3(s, δs)
        weights = (inv(3μ), weight, μ / last(solve_hessian(barrier, normal)))
        block.frames[c], compliances = triangular_frame((z, δz, normal), weights)
        store!(r, head, compliances)
        block.compliances[c] = compliances
    end
    return nothing
end

"""
The frame and the compliances of `R⁻¹ = Σ weightsₖ dyadsₖ dyadsₖ'`. The dyads are nearly parallel
near the boundary, and their sum would lose its small eigenvalues. So this is a pivoted `L D L'`
factorization that works on the dyads themselves, by Gram-Schmidt.
"""
@inline function triangular_frame(dyads::NTuple{3, Triple}, weights::Triple)
    product(a::Triple, b::Triple) = dot3(a .* weights, b)
    row(i::Int) = (values = map(dyad -> dyad[i], dyads), axis = AXES[i])
    size(each) = product(each.values, each.values)
    ordered(a, b) = size(a) >= size(b) ? (a, b) : (b, a)
    function eliminated(each, pivot, compliance::Float64)
        factor = product(each.values, pivot.values) * compliance
        return (; values = each.values .- factor .* pivot.values, each.axis, factor)
    end
    larger, last_row = ordered(row(2), row(3))
    first_row, other = ordered(row(1), larger)
    r₁ = inv(size(first_row))
    second, third = ordered(eliminated(other, first_row, r₁), eliminated(last_row, first_row, r₁))
    r₂ = inv(size(second))
    rest = eliminated(third, second, r₂)
    second_dual = second.axis .- second.factor .* first_row.axis
    basis = (
        first_row.axis .+ second.factor .* second.axis .+ third.factor .* third.axis,
        second.axis .+ rest.factor .* third.axis,
        third.axis,
    )
    third_dual = third.axis .- third.factor .* first_row.axis .- rest.factor .* second_dual
    compliances = (r₁, r₂, min(inv(size(rest)), SLACK_COMPLIANCE))
    return Frame(basis, (first_row.axis, second_dual, third_dual)), compliances
end

"Start the next projection from the ratios of the slacks `s`."
function guess_ratios!(block::ExponentialCones, s::Vector{Float64})
    return map!(head -> s[head + 1] > 0 ? s[head] / s[head + 1] : 0.0, block.ratios, block.heads)
end

function project!(
    slacks::Vector,
    multipliers::Vector,
    r::Vector,
    block::ExponentialCones,
    w::Vector,
)
    margin = Inf
    @inbounds for (c, head) in enumerate(block.heads)
        v = triple(w, head)
        basis = AXES
        if v[1] <= 0 && v[2] <= 0
            s = (v[1], 0.0, max(v[3], 0.0))
            z, compliances = s .- v, (1.0, 0.0, 1.0 * (v[3] >= 0)) .* SLACK_COMPLIANCE
            margin = min(margin, minimum(abs, v))
        elseif is_inside(v)
            s, z, compliances = v, 0 .* v, (1.0, 1.0, 1.0) .* SLACK_COMPLIANCE
            margin = min(margin, ExponentialBarrier(v).margin)
        elseif is_inside(as_primal(.-v))
            s, z, compliances = 0 .* v, .-v, 0 .* v
            margin = min(margin, ExponentialBarrier(as_primal(z)).margin)
        else
            block.ratios[c], decay = boundary_ratio(v, block.ratios[c])
            s, z, basis, across = boundary_projection(v, block.ratios[c], decay)
            compliances = (0.0, across, SLACK_COMPLIANCE)
            margin = min(margin, sqrt(min(dot3(s, s), dot3(z, z))))
        end
        block.frames[c] = Frame(basis, basis)
        store!(slacks, head, s)
        store!(multipliers, head, z)
        store!(r, head, compliances)
    end
    return margin
end

"""
The parts `s` and `z` of `v` on the curved boundaries, at the ratio `ρ`. Also the orthonormal basis
of the normal, the direction across and the ray through `s`, and the compliance across.
"""
@inline function boundary_projection(v::Triple, ρ::Float64, decay::Float64)
    a, b, denominator = boundary_weights(v, ρ)
    # Of `a` and `b`, the one that cancellation spoils is found again from the third entry.
    if ρ >= 0
        ray, normal = (ρ * decay, decay, 1.0), (-1.0, ρ - 1, decay)
        of_normal = max(b / denominator, 0.0)
        of_ray = max(v[3] + of_normal * decay, 0.0)
        a, b = of_ray * decay, of_normal
    else
        ray, normal = (ρ, 1.0, decay), (-decay, (ρ - 1) * decay, 1.0)
        of_ray = max(a / denominator, 0.0)
        of_normal = max(of_ray * decay - v[3], 0.0)
        a, b = of_ray, of_normal * decay
    end
    unit_normal, unit_ray = unit3(normal), unit3(ray)
    across = cross3(unit_normal, unit_ray)
    compliance = a / max(b * (across[1] - ρ * across[2])^2, floatmin())
    basis = (unit_normal, across, unit_ray)
    return of_ray .* ray, of_normal .* normal, basis, min(compliance, SLACK_COMPLIANCE)
end

function load_rows!(E::HybridRows, block::ExponentialCones, G::HybridRows)
    empty!(block.columns)
    for head in block.heads
        before = length(block.columns) - E.G.offsets[head]
        foreach(_ -> push!(block.columns, (0.0, 0.0, 0.0)), entries(E.G, head))
        for i in 1:3, k in entries(G.G, head + i - 1)
            place = before + position_of(E.G, head, G.G.indices[k] + 1)
            block.columns[place] = block.columns[place] .+ G.G.values[k] .* AXES[i]
        end
    end
    return nothing
end

function rotate_rows!(E::HybridRows, block::ExponentialCones, ::HybridRows)
    values, place = E.G.values, 0
    @inbounds for (head, frame) in zip(block.heads, block.frames)
        own = entries(E.G, head)
        for k in own
            rotated = coordinates(frame.basis, block.columns[place += 1])
            values[k], values[k + length(own)], values[k + 2 * length(own)] = rotated
        end
        E.places[head] > 0 && foreach(i -> refresh_row!(E, i), head:(head + 2))
    end
    return nothing
end

function to_frame!(out::Vector, block::ExponentialCones, v::Vector)
    for (head, frame) in zip(block.heads, block.frames)
        store!(out, head, coordinates(frame.basis, triple(v, head)))
    end
    return nothing
end

function from_frame!(Δs::Vector, Δz::Vector, block::ExponentialCones, ν::Vector, r::Vector)
    for (head, frame) in zip(block.heads, block.frames)
        store!(Δz, head, combination(frame.basis, triple(ν, head)))
        store!(Δs, head, combination(frame.dual, .-triple(r, head) .* triple(ν, head)))
    end
    return nothing
end

function aim!(d::Vector, block::ExponentialCones, s::V, z::V, Δs::V, Δz::V, μ::Float64) where {V}
    @inbounds for (c, head) in enumerate(block.heads)
        barrier, dual = block.barriers[c], block.frames[c].dual
        as_slack, _ = solve_hessian(barrier, triple(Δz, head))
        force = third_derivative(barrier, triple(Δs, head), as_slack) .* -0.5
        correction = combination(dual, block.compliances[c] .* coordinates(dual, force))
        store!(d, head, triple(s, head) .- μ .* block.central_slacks[c] .+ correction)
    end
    return nothing
end

"The step to the boundary is found by shortening it, each time to this share."
const BACKTRACKING = 0.9

function longest_step(block::ExponentialCones, s::V, z::V, Δs::V, Δz::V, α::Float64) where {V}
    for head in block.heads
        α = longest_step(triple(s, head), triple(Δs, head), α)
        α = longest_step(as_primal(triple(z, head)), as_primal(triple(Δz, head)), α)
    end
    return α
end

@inline function longest_step(s::Triple, Δs::Triple, α::Float64)
    while α > eps() && !is_inside(s .+ α .* Δs)
        α *= BACKTRACKING
    end
    return α
end
