# Training a policy by REINFORCE, in place of an adjoint.

"Add `share` times the gradient of `-advantage Σ log π(action) - entropy Σ H(π)` over rollout `k`."
function reinforce!(policy::PolicySolver{T}, workspace, k::Int, advantage::T, share::T) where {T}
    (; A, W, c, h, dh, entropy) = policy
    (; y, dz) = workspace
    restart!(policy, workspace)
    for step in 1:policy.steps
        π = view(policy.probabilities, :, step, k)
        action = policy.actions[step, k]
        dlogits = policy.logits
        dlogits .= π .* log.(π .+ floatmin(T))
        uncertainty = -sum(dlogits) # H(π)
        dlogits .= share .* (advantage .* π .+ entropy .* (dlogits .+ uncertainty .* π))
        dlogits[action] -= share * advantage
        foreach(a -> c.gradient[a] += dlogits[a], eachindex(dlogits))
        add_outer!(W.gradient, hidden_units!(policy), dlogits)
        product!(dh, W.value, dlogits)
        each_lane(dz) do i
            dh[i] = through_relu = if_less(zero(h[i]), h[i], dh[i], zero(h[i]))
            dz[i] += through_relu
        end
        step > 1 && add_outer!(A.gradient, dh, y)
        act!(policy, y, action)
    end
    return nothing
end

# The loss and accuracy that training records are those of the greedy rollout, which predicts.
function learn_sample!(policy::PolicySolver, learner::Learner{T}, workspace, slot, share) where {T}
    (; layer, loss) = learner
    rewards = policy.rewards
    key = mix(~learner.front.batch.key, slot)
    for k in eachindex(rewards)
        roll_out!(policy, workspace, k, mix(key, k))
        rewards[k] = -@by_type loss score!(workspace.dy, loss, workspace.y, layer.samples[slot])
    end
    total, count = sum(rewards), length(rewards)
    for (k, reward) in enumerate(rewards)
        baseline = (total - reward) / (count - 1)
        reinforce!(policy, workspace, k, reward - baseline, share / count)
    end
    return true
end
