# Solving the `ConicKKT` equations themselves, with their regularised factor as a preconditioner.

max_norm(v::KKTVector) = max(max_norm(v.x), max_norm(v.ν))
inner(a::KKTVector, b::KKTVector) = inner(a.x, b.x) + inner(a.ν, b.ν)

function add!(to::KKTVector, α::Float64, v::KKTVector)
    combine!(to.x, to.x, α, v.x)
    combine!(to.ν, to.ν, α, v.ν)
    return to
end

"A miss in a row is an error only of its multiplier, as far as its compliance `r` takes it up."
row_weight(r::Float64) = inv(1 + r)

"`out` is the left side of the equations at `x` and `ν`, with each row times its `row_weight`."
function multiply!(out::KKTVector, kkt::ConicKKT, x::Vector{Float64}, ν::Vector{Float64})
    (; program, E, r) = kkt
    add_rows!(multiply_curvature!(fill!(out.x, 0), program, x), E, ν)
    multiply_rows!(out.ν, E, x)
    out.ν .= (out.ν .- r .* ν) .* row_weight.(r)
    return out
end

"Set the residuals at the present solution, and return their largest entry."
function measure_residuals!(kkt::ConicKKT)
    left = multiply!(kkt.left, kkt, kkt.x, kkt.ν)
    left.x .= kkt.f .- left.x
    left.ν .= kkt.g .* row_weight.(kkt.r) .- left.ν
    return max_norm(left)
end

"After a solve without refinement: the residual that rounding has left, over the one that `δ` has."
function rounding_share(kkt::ConicKKT)
    (; r, x, ν, left, δ) = kkt
    rounding = regularisation = floatmin()
    @inbounds @fastmath for j in eachindex(x)
        rounding = max(rounding, abs(left.x[j] - δ * x[j]))
        regularisation = max(regularisation, abs(δ * x[j]))
    end
    @inbounds @fastmath for k in eachindex(ν)
        explained = -δ * ν[k] * row_weight(r[k])
        rounding = max(rounding, abs(left.ν[k] - explained))
        regularisation = max(regularisation, abs(explained))
    end
    return rounding / regularisation
end

"""
Solve for `x` and `ν`, and refine them towards a residual of `accuracy`. Returns the residual, or a
bound on it if `δ` alone shows that it is small.
"""
function solve_kkt!(kkt::ConicKKT, accuracy::Float64)
    (; x, ν, change, δ) = kkt
    solve_factored!(copyto!(x, kkt.f), copyto!(ν, kkt.g), kkt.factor, kkt.E)
    size = max(max_norm(x), max_norm(ν))
    estimate = (δ + eps() / δ) * size
    estimate <= accuracy && return estimate
    before = measure_residuals!(kkt)
    enough = max(accuracy, 4 * eps() * size)
    before > enough || return before
    balanced = δ * clamp(sqrt(rounding_share(kkt)), 1.0e-3, 1.0e2)
    steps = find_correction!(kkt, enough)
    x .+= change.x
    ν .+= change.ν
    after = measure_residuals!(kkt)
    if (steps > 3 || after > 10 * enough) && isfinite(balanced)
        kkt.next_δ = clamp(balanced, LEAST_REGULARISATION, 100 * REGULARISATION)
    end
    after < max(before / 2, enough) && return after
    # In singular equations, a correction that gains little is mostly along the null space.
    solve_factored!(copyto!(x, kkt.f), copyto!(ν, kkt.g), kkt.factor, kkt.E)
    return measure_residuals!(kkt)
end

const MOST_REFINEMENTS = 8

"""
Find the `change` that cancels the residuals, by the generalised conjugate residual method. Unlike
plain refinement it takes one step for each direction that the factor gets wrong. Returns the steps.
"""
function find_correction!(kkt::ConicKKT, enough::Float64)
    (; left, change, directions, images, r) = kkt
    fill!(change.x, 0)
    fill!(change.ν, 0)
    square = inner(left, left)
    idle = 0
    for step in 1:MOST_REFINEMENTS
        if length(directions) < step
            push!(directions, KKTVector(kkt.x, r))
            push!(images, KKTVector(kkt.x, r))
        end
        direction, image = directions[step], images[step]
        direction.ν .= left.ν .* (1 .+ r)
        solve_factored!(copyto!(direction.x, left.x), direction.ν, kkt.factor, kkt.E)
        multiply!(image, kkt, direction.x, direction.ν)
        for k in 1:(step - 1)
            overlap = inner(image, images[k]) / inner(images[k], images[k])
            add!(image, -overlap, images[k])
            add!(direction, -overlap, directions[k])
        end
        α = inner(image, left) / inner(image, image)
        isfinite(α) || return step
        add!(change, α, direction)
        max_norm(add!(left, -α, image)) > enough || return step
        before, square = square, inner(left, left)
        idle = square > PROGRESS * before ? idle + 1 : 0
        idle < 2 || return step
    end
    return MOST_REFINEMENTS
end

"""
Solve the KKT equations at the present frames, as exactly as they allow. If they are singular, the
part of the right-hand side that no solution can meet is left out. Refinement leaves just that part
as its residual, while it inflates the solution along the null space. So the part is taken off, and
the solve begins again.
"""
function solve_consistent_part!(kkt::ConicKKT)
    size = max(max_norm(kkt.f), max_norm(kkt.g))
    accuracy = AIMED_ERROR * size
    δ = REGULARISATION
    for _ in 1:4
        factorise!(kkt, δ)
        solve_kkt!(kkt, accuracy) <= 1000 * ACCEPTED_ERROR * size && return kkt
        δ = kkt.next_δ
        δ < kkt.δ / 10 || δ > 3 * kkt.δ || break
    end
    factorise!(kkt, SINGULAR_REGULARISATION)
    for _ in 1:3
        solve_kkt!(kkt, accuracy) > accuracy || break
        kkt.f .-= kkt.left.x
        kkt.g .-= kkt.left.ν .* (1 .+ kkt.r)
    end
    return kkt
end
