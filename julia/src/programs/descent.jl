export UnrolledDescent

"""
    UnrolledDescent(; steps, step_size)

    f = w' σ(A y + z) + 10⁻⁴ ‖y‖² / 2

Equation 5.2 of the thesis. The output is `y` after `steps` steps of gradient descent (Algorithm 3).
"""
Base.@kwdef struct UnrolledDescent <: Program
    steps::Int
    step_size::Float64
end

const DESCENT_RIDGE = 1.0e-4

examples(::Type{UnrolledDescent}) = Program[UnrolledDescent(1, 0.5)]

function shapes(::UnrolledDescent, inputs::Int, n::Int, terms::Int)
    return (; affine_shapes(inputs, n, terms)..., w = (terms,))
end

function solver(program::UnrolledDescent, workspace::Workspace)
    w = parameter(workspace, :w, workspace.terms)
    energy = TermSumEnergy(workspace, Sigmoid(), DESCENT_RIDGE, w, nothing)
    return Descent(energy, workspace, program.steps, program.step_size)
end
