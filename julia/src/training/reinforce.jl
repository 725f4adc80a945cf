# Training a policy by REINFORCE, in place of an adjoint.

"Add `share` of the gradient of `-advantage Σ log π(action) - entropy Σ H(π)` over play `k`."
function reinforce!(
    player::Player{T},
    workspace::Workspace{T},
    k::Int,
    advantage::T,
    share::T,
) where {T}
    (; A, W, c, h, dh, entropy) = player
    (; y, dz) = workspace
    restart!(player, workspace)
    for step in 1:player.steps
        chances, action, dlogits = view(player.chances, :, step, k),
            player.actions[step, k],
            player.logits
        dlogits .= chances .* log.(chances .+ floatmin(T))
        uncertainty = -sum(dlogits)
        dlogits .= share .* (advantage .* chances .+ entropy .* (dlogits .+ uncertainty .* chances))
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
    rewards, key = player.rewards, mix(~learner.front.batch.key, slot)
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
