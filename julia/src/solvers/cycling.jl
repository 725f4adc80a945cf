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

"The term sum of one block. `links` lists `(position in block, other variable, column of Q)`."
struct Block{T}
    indices::Vector{Int}
    links::Vector{NTuple{3, Int}}
    workspace::Workspace{T}
    newton::Newton{T, TermSumEnergy{T}}
end

function Block(outer::Workspace{T}, indices::Vector{Int}, pairs) where {T}
    links = [
        (position, j + k - index, column)
        for (position, index) in enumerate(indices)
        for (column, (j, k)) in enumerate(pairs)
        if index in (j, k)
    ]
    A = zeros(T, length(outer.z), length(indices))
    workspace = Workspace(Dict(:A => Parameter(A, zero(A))), outer.terms, length(indices))
    return Block{T}(indices, links, workspace, solver(TermSum(), workspace))
end

"The workspace saves `y` at the start and after each cycle, which fixes every point in between."
struct Cycling{T} <: Solver{T}
    cycles::Int
    blocks::Vector{Block{T}}
    pairs::Vector{NTuple{2, Int}}
    A::Parameter{T}
    Q::Parameter{T}
    point::Vector{T}
    others::Vector{T}
    products::Vector{T}
end

function solver(program::CoordinateCycling, workspace::Workspace{T}) where {T}
    (; terms, y) = workspace
    n = length(y)
    groups = something(program.blocks, [[j] for j in 1:n])
    sort(reduce(vcat, groups)) == 1:n || throw(ArgumentError("blocks must hold each variable once"))
    owner = [findfirst(group -> j in group, groups) for j in 1:n]
    pairs = [(j, k) for k in 1:n for j in 1:(k - 1) if owner[j] != owner[k]]
    A, Q = parameter(workspace, :A, terms, n), parameter(workspace, :Q, terms, length(pairs))
    resize!(workspace.saved, (program.cycles + 1) * n)
    blocks = [Block(workspace, group, pairs) for group in groups]
    return Cycling{T}(
        program.cycles,
        blocks,
        pairs,
        A,
        Q,
        zero(y),
        zero(y),
        zeros(T, length(pairs)),
    )
end

"Set up the problem of `block`, with the other variables fixed at `y`."
function restrict!(block::Block{T}, cycling::Cycling{T}, z::Vector{T}, y::Vector{T}) where {T}
    (; others, products) = cycling
    A, Q = cycling.A.value, cycling.Q.value
    offset, slopes = block.workspace.z, block.newton.energy.A.value
    copyto!(others, y)
    @inbounds for (position, j) in enumerate(block.indices)
        block.workspace.y[position], others[j] = y[j], 0
        each_lane(i -> slopes[i, position] = A[i, j], z)
    end
    @inbounds for (position, k, column) in block.links
        factor = y[k]
        each_lane(i -> slopes[i, position] = muladd(Q[i, column], factor, slopes[i, position]), z)
    end
    @inbounds for (column, (j, k)) in enumerate(cycling.pairs)
        products[column] = others[j] * others[k]
    end
    affine!(offset, affine!(offset, z, A, others), Q, products)
    return nothing
end

block_limits(::Type{Float32}) = Limits(1.0f-3, DEFAULT_MAX_ITER)
block_limits(::Type{Float64}) = Limits(1.0e-11, DEFAULT_MAX_ITER)

function minimise!(cycling::Cycling{T}, workspace::Workspace{T}, ::Limits{T}) where {T}
    (; y, z, saved) = workspace
    copyto!(saved, y)
    objective = zero(T)
    for cycle in 1:cycling.cycles
        for block in cycling.blocks
            restrict!(block, cycling, z, y)
            objective = minimise!(block.newton, block.workspace, block_limits(T)).objective
            for (position, j) in enumerate(block.indices)
                y[j] = block.workspace.y[position]
            end
        end
        copyto!(saved, cycle * length(y) + 1, y, 1, length(y))
    end
    return completed(objective + inner(cycling.others, cycling.others) / 2, y, cycling.cycles)
end

function adjoint!(cycling::Cycling{T}, workspace::Workspace{T}, ::Bool) where {T}
    point, solved = copyto!(cycling.point, workspace.y), true
    for cycle in cycling.cycles:-1:1, block in Iterators.reverse(cycling.blocks)
        restrict!(block, cycling, workspace.z, point)
        solved &= reverse_block!(block, cycling, workspace)
        for j in block.indices
            point[j] = workspace.saved[(cycle - 1) * length(point) + j]
        end
    end
    return solved
end

"Theorem 2 on one block, then the chain rule through `restrict!`."
function reverse_block!(block::Block{T}, cycling::Cycling{T}, workspace::Workspace{T}) where {T}
    (; A, Q, others, products) = cycling
    (; dy, dz) = workspace
    doffset, dslopes = fill!(block.workspace.dz, 0), fill!(block.newton.energy.A.gradient, 0)
    for (position, j) in enumerate(block.indices)
        block.workspace.dy[position] = dy[j]
    end
    solved = adjoint!(block.newton, block.workspace, false)

    each_lane(i -> dz[i] += doffset[i], dz)
    add_outer!(A.gradient, doffset, others)
    add_outer!(Q.gradient, doffset, products)
    add_transposed!(dy, A.value, doffset)
    dproducts = add_transposed!(fill!(products, 0), Q.value, doffset)
    @inbounds for (column, (j, k)) in enumerate(cycling.pairs)
        dy[j] += dproducts[column] * others[k]
        dy[k] += dproducts[column] * others[j]
    end
    @inbounds for (position, k, column) in block.links
        factor = others[k]
        dy[k] += sum_lanes(dz) do i
            Q.gradient[i, column] = muladd(dslopes[i, position], factor, Q.gradient[i, column])
            Q.value[i, column] * dslopes[i, position]
        end
    end
    for (position, j) in enumerate(block.indices)
        each_lane(i -> A.gradient[i, j] += dslopes[i, position], dz)
        dy[j] = 0 # the block's new value does not depend on its old one
    end
    return solved
end
