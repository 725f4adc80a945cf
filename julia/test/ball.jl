# A whole constraint block in one file, as an example of the interface in `constraints/block.jl`.

"The constraint `‖v[indices]‖ ≤ radius` on the values `v = A y`."
struct Ball
    indices::Vector{Int}
    radius::Float64
end

"""
The one slack is `s = (radius² - ‖u‖²) / 2`, where `u` has the stated values of the ball's
constraints, and zero for the others. `scale` is its derivative in the region's values, so
`∇s = -scale .* u`.
"""
Base.@kwdef mutable struct BallBlock <: OptProg.ConstraintBlock
    const ball::Ball
    const region::OptProg.Region
    u::Vector{Float64} = zeros(length(region))
    u₀::Vector{Float64} = u # where the direction begins
    Δu::Vector{Float64} = u
    factorised::Vector{Float64} = u # `λ u / s`, as it was last factorised
    λ::Float64 = 0
    λ₀::Float64 = 0
    Δλ::Float64 = 0
end

OptProg.new_block(ball::Ball, region::OptProg.Region) = BallBlock(; ball, region)

scale((; ball, region)::BallBlock) = region.lengths .* in(ball.indices).(1:length(region))
ball_slack(block::BallBlock, u = block.u) = (block.ball.radius^2 - dot(u, u)) / 2

function OptProg.start!(block::BallBlock, values)
    block.u = scale(block) .* (values + block.region.origin_values)
    return ball_slack(block) > 0
end

OptProg.centre!(block::BallBlock, t) = block.λ = t / ball_slack(block)
OptProg.degree(::BallBlock) = 1
OptProg.centrality(block::BallBlock, t) = (sqrt(block.λ * ball_slack(block)) - sqrt(t))^2
OptProg.add_multipliers!(w, block::BallBlock) = w .+= block.λ .* scale(block) .* block.u

function OptProg.linearise!(kkt, block::BallBlock)
    (; u, λ) = block
    block.factorised = λ / ball_slack(block) * u
    kkt.curvature .+= λ .* scale(block).^2
    return push!(kkt.couplings, sqrt(λ / ball_slack(block)) .* scale(block) .* u)
end

# This block leaves out Mehrotra's correction, which only saves steps.
function OptProg.aim!(kkt, block::BallBlock, t, share)
    block.Δλ = t / ball_slack(block) - block.λ
    return kkt.force .+= block.Δλ .* scale(block) .* block.u
end

function OptProg.set_direction!(block::BallBlock, changes)
    block.u₀, block.λ₀ = block.u, block.λ
    block.Δu = scale(block) .* changes
    return block.Δλ += dot(block.factorised, block.Δu)
end

function OptProg.step_to_boundary(block::BallBlock)
    along, room = dot(block.u₀, block.Δu), 2 * ball_slack(block, block.u₀)
    return room / (along + sqrt(along^2 + room * dot(block.Δu, block.Δu)))
end

OptProg.barrier_slope(block::BallBlock) = dot(block.u₀, block.Δu) / ball_slack(block, block.u₀)

next_multiplier(block::BallBlock) = max(block.λ₀ + block.Δλ, block.λ₀ / 100)

function OptProg.complementarity(block::BallBlock, α)
    after = next_multiplier(block) * ball_slack(block, block.u + α * block.Δu)
    return block.λ * ball_slack(block), after
end

function OptProg.move_slacks!(block::BallBlock, α)
    block.u = block.u₀ + α * block.Δu
    return ball_slack(block) > 0 ? -log(ball_slack(block)) : Inf
end

OptProg.move_multipliers!(block::BallBlock, t) = block.λ = next_multiplier(block)

OptProg.state_size(block::BallBlock) = length(block.u)
OptProg.save!(state, block::BallBlock) = copyto!(state, block.u)

function OptProg.restore!(kkt, block::BallBlock, state, t)
    block.u = collect(Float64, state)
    OptProg.centre!(block, t)
    return OptProg.linearise!(kkt, block)
end

@testset "a new block, by $linear_solver" for linear_solver in ("cholesky", "cg")
    rng = Xoshiro(9)
    A = [2.0 1 0; 0 1 -1; 1 1 1]
    radius, barrier = 0.3, 1.0e-3
    ball = Ball([1, 2], radius)
    free = TermSum(; linear_solver)
    varying = Bool[1 0 0; 0 0 0; 0 0 0]
    program = Constrained(free, A; upper = [Inf, Inf, 0.5], varying, barrier, nonlinear = [ball])
    params = draw(rng, program, 11, 3, 4)
    prepared = OptProg.prepare(program, params)
    samples = (x = randn(rng, 4, 20), coefficients = 1 .+ rand(rng, 1, 20))
    solution = solve(prepared, samples; tol = 1.0e-9)
    @test all(converged(solution))

    # The gradient of the energy plus both barriers vanishes, by their formulas.
    least_slack = minimum(enumerate(eachcol(solution.y))) do (k, y)
        A[1, 1] = samples.coefficients[k]
        u = A[1:2, :] * y
        slack = (radius^2 - dot(u, u)) / 2
        h = params.A * y + params.B * samples.x[:, k] + params.b
        energy_gradient = params.A' * (exp.(min.(h, 0)) + max.(h, 0)) + y
        barrier_gradient = A[1:2, :]' * u / slack + A[3, :] / (0.5 - dot(A[3, :], y))
        @test norm(energy_gradient + barrier * barrier_gradient) < 1.0e-6
        slack
    end
    @test 0 < least_slack < 0.01 * radius^2

    dY = randn(rng, 3, 20)
    _, gradients, _ = OptProg.pullback(prepared, samples, solution, dY)
    for (name, array) in pairs(samples)
        change = randn(rng, size(array))
        moved(t) = merge(samples, (; name => array + t * change))
        loss(t) = dot(dY, solve(prepared, moved(t); tol = 1.0e-11).y)
        @test dot(gradients[name], change) ≈ (loss(1.0e-5) - loss(-1.0e-5)) / 2.0e-5 rtol = 1.0e-4
    end
end
