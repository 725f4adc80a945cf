"Fixed steps `y ← y - α ∇f` (Algorithm 3). A state holds `y` and then the point before each step."
struct FixedSteps <: Minimiser
    steps::Int
    α::Float64
end

state_height(method::FixedSteps, n::Int) = (method.steps + 1) * n

"`∇f` as a function of the parameters, so that Zygote can differentiate a step that uses it."
slopes_at(rebuild, θ, X, Y::Matrix{T}) where {T} = convert(Matrix{T}, slopes(rebuild(θ), X, Y))

# This rule uses dual numbers, so that Zygote never has to differentiate its own reverse pass.
function ChainRulesCore.rrule(::typeof(slopes_at), rebuild, θ, X, Y::Matrix{T}) where {T}
    function pull(U)
        checkpoint()
        dθ, dX, dY = mixed_derivatives(rebuild, θ, X, Y, convert(Matrix{T}, unthunk(U)))
        return NoTangent(), NoTangent(), Tangent{typeof(θ)}(; dθ...), dX, dY
    end
    checkpoint()
    return slopes_at(rebuild, θ, X, Y), pull
end

descend(α::Real, rebuild, θ, X, Y) = Y - α * slopes_at(rebuild, θ, X, Y)

function minimise(method::FixedSteps, energy::ModelEnergy{T}, X, Y, ::Stopping) where {T}
    n, samples = size(Y)
    states = Matrix{T}(undef, state_height(method, n), samples)
    for step in 1:method.steps
        checkpoint()
        states[step * n .+ (1:n), :] = Y
        Y = descend(T(method.α), energy.rebuild, energy.θ, X, Y)::Matrix{T}
    end
    states[1:n, :] = Y
    f = first(evaluate(energy, X, Y))
    return states, Outcome{T}[OptProg.completed(f[i], Y[:, i], method.steps) for i in 1:samples]
end

function unroll(steps::Int, α::Real, rebuild, θ, X, Y)
    for _ in 1:steps
        Y = descend(α, rebuild, θ, X, Y)
    end
    return Y
end

"Zygote runs the steps again from their start, and differentiates through them."
function adjoint_pass(method::FixedSteps, energy::ModelEnergy{T}, X, states, dY) where {T}
    n = size(dY, 1)
    start = states[(n + 1):2n, :]
    _, pull = Zygote.pullback(unroll, method.steps, T(method.α), energy.rebuild, energy.θ, X, start)
    _, _, _, dθ, dX, _ = pull(dY)
    return dθ, unthunk(dX), zeros(Bool, size(X, 2))
end
