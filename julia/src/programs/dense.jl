export DenseLayer

"""
    DenseLayer(; activation = "relu")

A layer of a plain network, `y = g(B x + b)`, with `g` one of `"relu"`, `"tanh"` and `"identity"`.
It solves nothing, and lets networks share stacks and the trainer with programs.
"""
Base.@kwdef struct DenseLayer <: Program
    activation::String = default("DenseLayer", "activation")
end

variables(::DenseLayer, params) = size(params[:b], 1)
shapes(::DenseLayer, inputs::Int, n::Int, ::Int) = (B = (n, inputs), b = (n,))

const DENSE_ACTIVATIONS = Dict("relu" => relu, "tanh" => tanh, "identity" => identity)

function solver(program::DenseLayer, ::Workspace{T}) where {T}
    return Elementwise{T}(DENSE_ACTIVATIONS[program.activation])
end
