"""
Moves `y` by the discrete actions of a policy `π = softmax(W' relu(h) + c)`, where `h = A y + z`.
Solving is greedy, and training samples rollouts. At step `t` of rollout `k`, `actions[t, k]` is the
action taken and `probabilities[:, t, k]` is `π`.
"""
struct PolicySolver{T} <: Solver{T}
    steps::Int
    step_size::T
    entropy::T
    A::Parameter{T}
    W::Parameter{T}
    c::Parameter{T}
    h::Vector{T}
    units::Vector{T}
    dh::Vector{T}
    logits::Vector{T}
    actions::Matrix{Int}
    probabilities::Array{T, 3}
    rewards::Vector{T}
end

function PolicySolver(workspace::Workspace{T}, steps, step_size, rollouts, entropy) where {T}
    (; terms, y, z) = workspace
    n = length(y)
    A = parameter(workspace, :A, terms, n)
    W = parameter(workspace, :W, terms, 2n)
    c = parameter(workspace, :c, 2n)
    buffers = zero(z), zero(z), zero(z), zeros(T, 2n)
    history = zeros(Int, steps, rollouts), zeros(T, 2n, steps, rollouts), zeros(T, rollouts)
    return PolicySolver{T}(steps, step_size, entropy, A, W, c, buffers..., history...)
end

function restart!(policy::PolicySolver, workspace::Workspace)
    fill!(workspace.y, 0)
    return copyto!(policy.h, workspace.z)
end

function hidden_units!(policy::PolicySolver)
    (; h, units) = policy
    each_lane(i -> units[i] = max(h[i], 0), h)
    return units
end

function logits!(policy::PolicySolver)
    logits = copyto!(policy.logits, 1, policy.c.value, 1, length(policy.logits))
    return add_transposed!(logits, policy.W.value, hidden_units!(policy))
end

"Actions `1:n` raise one entry of `y`, and the other `n` lower one. `h` follows."
function act!(policy::PolicySolver{T}, y::Vector{T}, action::Int) where {T}
    (; h, A, steps, step_size) = policy
    checkpoint(steps * length(h))
    j = mod1(action, length(y))
    change = action <= length(y) ? step_size : -step_size
    y[j] += change
    return each_lane(i -> h[i] = muladd(A.value[i, j], change, h[i]), h)
end

function minimise!(policy::PolicySolver{T}, workspace::Workspace{T}, ::Stopping{T}) where {T}
    restart!(policy, workspace)
    for _ in 1:policy.steps
        act!(policy, workspace.y, argmax(logits!(policy)))
    end
    # A policy has no energy, but its objective must show an overflow.
    return completed(0 * sum(policy.logits), workspace.y, policy.steps)
end

adjoint!(::PolicySolver, ::Workspace, ::Bool) = throw(ArgumentError("a policy has no reverse rule"))

"The first action at which the cumulative probability reaches `uniform`."
function draw_action(probabilities::AbstractVector{T}, uniform::T) where {T}
    for action in 1:(length(probabilities) - 1)
        uniform -= probabilities[action]
        uniform > 0 || return action
    end
    return length(probabilities)
end

"Sample the actions of rollout `k`, with random numbers that depend on `key` alone."
function roll_out!(policy::PolicySolver{T}, workspace::Workspace{T}, k::Int, key::UInt64) where {T}
    restart!(policy, workspace)
    for step in 1:policy.steps
        probabilities = view(policy.probabilities, :, step, k)
        # Every rollout takes its first step from the same point.
        if step == 1 && k > 1
            copyto!(probabilities, view(policy.probabilities, :, 1, 1))
        else
            logits = logits!(policy)
            probabilities .= exp.(logits .- maximum(logits))
            probabilities ./= sum(probabilities)
        end
        action = draw_action(probabilities, T(mix(key, step) / 2.0^64))
        policy.actions[step, k] = action
        act!(policy, workspace.y, action)
    end
    return nothing
end
