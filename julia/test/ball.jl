# A whole constraint block in one file, as an example of the interface in `constraints/block.jl`.

"The constraint `‖v[indices]‖ ≤ radius` on the values `v = A y`."
struct Ball
    indices::Vector{Int}
    radius::Float64
end

"""
The one slack is `s = (radius² - ‖u‖²) / 2`, where `u = scale .* v`, and `scale` undoes the region's
scaling of the ball's constraints and is zero for the others. So `∇s = -scale .* u`.
"""
Base.@kwdef mutable struct BallBlock <: OptProg.ConstraintBlock
    const radius::Float64
    const scale::Vector{Float64}
    u::Vector{Float64} = zero(scale)
    u₀::Vector{Float64} = zero(scale) # where the direction begins
    Δu::Vector{Float64} = zero(scale)
    factorised::Vector{Float64} = zero(scale) # `λ u / s`, as it was last factorised
    λ::Float64 = 0
    λ₀::Float64 = 0
    Δλ::Float64 = 0
end

function OptProg.new_block(ball::Ball, region::OptProg.Region)
    scale = region.lengths .* in(ball.indices).(1:length(region))
    return BallBlock(; ball.radius, scale)
end

ball_slack(block::BallBlock, u = block.u) = (block.radius^2 - dot(u, u)) / 2

function OptProg.start!(block::BallBlock, values)
    block.u = block.scale .* values
    return ball_slack(block) > 0
end

OptProg.centre!(block::BallBlock, t) = block.λ = t / ball_slack(block)
OptProg.degree(::BallBlock) = 1
OptProg.centrality(block::BallBlock, t) = (sqrt(block.λ * ball_slack(block)) - sqrt(t))^2
OptProg.add_multipliers!(w, block::BallBlock) = w .+= block.λ .* block.scale .* block.u

function OptProg.linearise!(kkt, block::BallBlock)
    (; scale, u, λ) = block
    block.factorised = λ / ball_slack(block) * u
    kkt.curvature .+= λ .* scale.^2
    return push!(kkt.couplings, sqrt(λ / ball_slack(block)) .* scale .* u)
end

# This block leaves out Mehrotra's correction, which only saves steps.
function OptProg.aim!(kkt, block::BallBlock, t, share)
    block.Δλ = t / ball_slack(block) - block.λ
    return kkt.force .+= block.Δλ .* block.scale .* block.u
end

function OptProg.set_direction!(block::BallBlock, changes)
    block.u₀, block.λ₀ = block.u, block.λ
    block.Δu = block.scale .* changes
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
    program = Constrained(
        TermSum(; linear_solver),
        A;
        upper = [Inf, Inf, 0.5],
        barrier,
        nonlinear = [ball],
    )
    params = draw(rng, program, 11, 3, 4)
    X = randn(rng, 4, 20)
    solution = solve(program, params, X; tol = 1.0e-9)
    @test all(converged(solution))

    # The gradient of the energy plus both barriers vanishes, by their formulas.
    Y = solution.y
    U = A[1:2, :] * Y
    slacks = (radius^2 .- sum(abs2, U; dims = 1)) ./ 2
    @test 0 < minimum(slacks) < 0.01 * radius^2
    h = params.A * Y + params.B * X .+ params.b
    energy_gradient = params.A' * (exp.(min.(h, 0)) + max.(h, 0)) + Y
    barrier_gradient = A[1:2, :]' * (U ./ slacks) + A[3, :] ./ (0.5 .- A[3:3, :] * Y)
    @test norm(energy_gradient + barrier * barrier_gradient) < 1.0e-6

    dY, direction = randn(rng, size(Y)), randn(rng, size(X))
    loss(t) = dot(dY, solve(program, params, X + t * direction; tol = 1.0e-11).y)
    dX = last(backward(program, params, X, solution, dY))
    @test dot(dX, direction) ≈ (loss(1.0e-5) - loss(-1.0e-5)) / 2.0e-5 rtol = 1.0e-4
end
