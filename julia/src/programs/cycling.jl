export CoordinateCycling

"""
    CoordinateCycling(; cycles, blocks = nothing)

    f = Σᵢ q(Σⱼₖ Qᵢ,ⱼₖ yⱼ yₖ + Aᵢ y + zᵢ) + ‖y‖² / 2

Equation 5.1 of the thesis, minimised exactly over one block of `y` after another (Algorithm 2).
`blocks` lists the indices of each block; the default is one variable each. `Q` has a column for
each pair `j < k` in different blocks, ordered by `k` and then `j`. No product lies within a block,
so whatever the parameters, a block's problem is a convex term sum.
"""
Base.@kwdef struct CoordinateCycling <: Program
    cycles::Int
    blocks::Union{Nothing, Vector{Vector{Int}}} = nothing
end

groups(program::CoordinateCycling, n::Int) = something(program.blocks, [[j] for j in 1:n])

examples(::Type{CoordinateCycling}) = Program[CoordinateCycling(1, [[1], [2]])]

function shapes(program::CoordinateCycling, inputs::Int, n::Int, terms::Int)
    pairs = length(linked_pairs(groups(program, n), n))
    return (; affine_shapes(inputs, n, terms)..., Q = (terms, pairs))
end

function solver(program::CoordinateCycling, workspace::Workspace)
    return Cycling(workspace, program.cycles, groups(program, length(workspace.y)))
end
