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

examples(::Type{Policy}) = Program[Policy(2, 1.0, 2, 0.1)]

function shapes(::Policy, inputs::Int, n::Int, terms::Int)
    return (; affine_shapes(inputs, n, terms)..., W = (terms, 2n), c = (2n,))
end

function solver(policy::Policy, workspace::Workspace)
    return PolicySolver(workspace, policy.steps, policy.step_size, policy.rollouts, policy.entropy)
end
