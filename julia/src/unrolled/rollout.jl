# Moving `y` by discrete actions, which a learned policy chooses.

"Column `k` of `actions` and of `chances` holds what play `k` did, and `π` at each of its steps."
struct Player{T} <: Solver{T}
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
    chances::Array{T, 3}
    rewards::Vector{T}
end

function Player(
    workspace::Workspace{T},
    steps::Int,
    step_size::Real,
    rollouts::Int,
    entropy::Real,
) where {T}
    (; terms, y, z) = workspace
    n = length(y)
    A, W, c = parameter(workspace, :A, terms, n),
        parameter(workspace, :W, terms, 2n),
        parameter(workspace, :c, 2n)
    return Player{T}(
        steps,
        step_size,
        entropy,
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
    (; h, A, steps, step_size) = player
    checkpoint(steps * length(h))
    j, change = mod1(action, length(y)), action <= length(y) ? step_size : -step_size
    y[j] += change
    return each_lane(i -> h[i] = muladd(A.value[i, j], change, h[i]), h)
end

function minimise!(player::Player{T}, workspace::Workspace{T}, ::Limits{T}) where {T}
    restart!(player, workspace)
    for _ in 1:player.steps
        act!(player, workspace.y, argmax(logits!(player)))
    end
    # A policy has no energy, but its objective must show an overflow.
    return completed(0 * sum(player.logits), workspace.y, player.steps)
end

adjoint!(::Player, ::Workspace, ::Bool) = throw(ArgumentError("a policy has no reverse rule"))

"Draw the actions of play `k`, with random numbers that depend on `key` alone."
function play!(player::Player{T}, workspace::Workspace{T}, k::Int, key::UInt64) where {T}
    restart!(player, workspace)
    for step in 1:player.steps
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
