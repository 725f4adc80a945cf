"""
    Policy(steps, step_size, rollouts, entropy)

    π(a | x, y) = softmax(W' relu(A y + z) + c)

The proposal of section 5.3 of the thesis. From `y = 0`, each of `steps` actions raises one entry by
`step_size` (actions `1:n`) or lowers one (the other `n`). Solving takes the likeliest action.

Training is REINFORCE (Williams, 1992). A row is played `rollouts` times, a play's reward is minus
the loss of its last `y`, and its baseline is the mean reward of the others. `entropy` rewards
indecision, which keeps the policy exploring.
"""
struct Policy <: Program
    steps::Int
    step_size::Float64
    rollouts::Int
    entropy::Float64
end

"Column `k` of `actions` and of `chances` holds what play `k` did, and `π` at each of its steps."
struct Player{T} <: Solver{T}
    policy::Policy
    A::Parameter{T}
    W::Parameter{T}
    c::Parameter{T}
    h::Vector{T}
    units::Vector{T}
    dh::Vector{T}
    logits::Vector{T}
    actions::Matrix{Int}
    chances::Array{T, 3}
    rewards::Vector{T}
end

function solver(policy::Policy, workspace::Workspace{T}) where {T}
    (; terms, y, z) = workspace
    (; steps, rollouts) = policy
    n = length(y)
    A, W, c = parameter(workspace, :A, terms, n),
        parameter(workspace, :W, terms, 2n),
        parameter(workspace, :c, 2n)
    return Player{T}(
        policy,
        A,
        W,
        c,
        zero(z),
        zero(z),
        zero(z),
        zeros(T, 2n),
        zeros(Int, steps, rollouts),
        zeros(T, 2n, steps, rollouts),
        zeros(T, rollouts),
    )
end

function restart!(player::Player, workspace::Workspace)
    fill!(workspace.y, 0)
    return copyto!(player.h, workspace.z)
end

function activate!(player::Player)
    (; h, units) = player
    each_lane(i -> units[i] = max(h[i], 0), h)
    return units
end

function logits!(player::Player)
    logits = copyto!(player.logits, 1, player.c.value, 1, length(player.logits))
    return add_transposed!(logits, player.W.value, activate!(player))
end

function act!(player::Player{T}, y::Vector{T}, action::Int) where {T}
    (; h, A, policy) = player
    checkpoint(policy.steps * length(h))
    j, change = mod1(action, length(y)),
        T(action <= length(y) ? policy.step_size : -policy.step_size)
    y[j] += change
    return each_lane(i -> h[i] = muladd(A.value[i, j], change, h[i]), h)
end

function minimise!(player::Player{T}, workspace::Workspace{T}, ::Limits{T}) where {T}
    restart!(player, workspace)
    for _ in 1:player.policy.steps
        act!(player, workspace.y, argmax(logits!(player)))
    end
    # A policy has no energy, but its objective must show an overflow.
    return completed(0 * sum(player.logits), workspace.y, player.policy.steps)
end

adjoint!(::Player, ::Workspace, ::Bool) = throw(ArgumentError("a policy has no reverse rule"))

"Draw the actions of play `k`, with random numbers that depend on `key` alone."
function play!(player::Player{T}, workspace::Workspace{T}, k::Int, key::UInt64) where {T}
    restart!(player, workspace)
    for step in 1:player.policy.steps
        chances = view(player.chances, :, step, k)
        # Every play takes its first step from the same point.
        if step == 1 && k > 1
            copyto!(chances, view(player.chances, :, 1, 1))
        else
            logits = logits!(player)
            chances .= exp.(logits .- maximum(logits))
            chances ./= sum(chances)
        end
        left, action = T(mix(key, step) / 2.0^64), 1
        while action < length(chances) && (left -= chances[action]) > 0
            action += 1
        end
        player.actions[step, k] = action
        act!(player, workspace.y, action)
    end
    return nothing
end

"Add `share` of the gradient of `-advantage Σ log π(action) - entropy Σ H(π)` over play `k`."
function reinforce!(
    player::Player{T},
    workspace::Workspace{T},
    k::Int,
    advantage::T,
    share::T,
) where {T}
    (; A, W, c, h, dh, policy) = player
    (; y, dz) = workspace
    restart!(player, workspace)
    for step in 1:policy.steps
        chances, action, dlogits = view(player.chances, :, step, k),
            player.actions[step, k],
            player.logits
        dlogits .= chances .* log.(chances .+ floatmin(T))
        uncertainty = -sum(dlogits)
        dlogits .= share .*
            (advantage .* chances .+ T(policy.entropy) .* (dlogits .+ uncertainty .* chances))
        dlogits[action] -= share * advantage
        foreach(a -> c.gradient[a] += dlogits[a], eachindex(dlogits))
        add_outer!(W.gradient, activate!(player), dlogits)
        product!(dh, W.value, dlogits)
        each_lane(i -> dz[i] += dh[i] = if_less(zero(h[i]), h[i], dh[i], zero(h[i])), dz)
        step > 1 && add_outer!(A.gradient, dh, y)
        act!(player, y, action)
    end
    return nothing
end

# The loss and accuracy that training records are those of the greedy play, which predicts.
function learn_row!(
    player::Player{T},
    learner::Learner{T},
    workspace::Workspace{T},
    slot::Int,
    share::T,
) where {T}
    (; layer, loss) = learner
    rewards, key = player.rewards, mix(~layer.batch.key, slot)
    for k in eachindex(rewards)
        play!(player, workspace, k, mix(key, k))
        rewards[k] = -score!(workspace.dy, loss, workspace.y, layer.rows[slot])
    end
    total, plays = sum(rewards), length(rewards)
    for (k, reward) in enumerate(rewards)
        reinforce!(player, workspace, k, reward - (total - reward) / (plays - 1), share / plays)
    end
    return true
end
