# Block coordinate descent on `Σᵢ q(hᵢ) + ‖y‖² / 2`, where `h = Q (yⱼ yₖ)ⱼₖ + A y + z`.

"""
The subproblem in the variables `indices`, with the others fixed. It is itself a term sum. `links`
has `(position in the block, other variable, column of Q)` for each product that involves the block.
"""
struct Block{T}
    indices::Vector{Int}
    links::Vector{NTuple{3, Int}}
    workspace::Workspace{T}
    newton::Newton{T, TermSumEnergy{T}}
    entries::Vector{T}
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
    energy = TermSumEnergy(workspace, Q(), 1, unit_weights(workspace), nothing)
    newton = Newton(energy, hessian_system(T, "auto", length(indices)), length(indices))
    return Block{T}(indices, links, workspace, newton, zero(workspace.y))
end

"""
`h` belongs to the present point. It is affine in the variables of one block, `h = offset + S y`,
so updating it costs only that block's columns of `Q`. The workspace saves `y` at the start and
after each cycle, from which the adjoint recovers every point in between.
"""
struct Cycling{T} <: Solver{T}
    cycles::Int
    blocks::Vector{Block{T}}
    pairs::Vector{NTuple{2, Int}}
    A::Parameter{T}
    Q::Parameter{T}
    h::Vector{T}
    point::Vector{T}
    products::Vector{T}
end

"The pairs of variables in different `groups`, in the order of the columns of `Q`."
function linked_pairs(groups::Vector{Vector{Int}}, n::Int)
    sort(reduce(vcat, groups)) == 1:n || throw(ArgumentError("blocks must hold each variable once"))
    owner = Int[findfirst(group -> j in group, groups) for j in 1:n]
    return [(j, k) for k in 1:n for j in 1:(k - 1) if owner[j] != owner[k]]
end

function Cycling(workspace::Workspace{T}, cycles::Int, groups::Vector{Vector{Int}}) where {T}
    (; terms, y, z) = workspace
    n = length(y)
    pairs = linked_pairs(groups, n)
    A, Q = parameter(workspace, :A, terms, n), parameter(workspace, :Q, terms, length(pairs))
    reserve!(workspace, :path, (cycles + 1) * n)
    blocks = [Block(workspace, group, pairs) for group in groups]
    return Cycling{T}(cycles, blocks, pairs, A, Q, zero(z), zero(y), zeros(T, length(pairs)))
end

"The products `yⱼ yₖ`, one for each column of `Q`."
function pair_products!(cycling::Cycling{T}, y::Vector{T}) where {T}
    return map!(((j, k),) -> y[j] * y[k], cycling.products, cycling.pairs)
end

"Compute `h` at `y` from scratch."
function arguments!(cycling::Cycling{T}, z::Vector{T}, y::Vector{T}) where {T}
    (; h, A, Q) = cycling
    return affine!(h, affine!(h, z, A.value, y), Q.value, pair_products!(cycling, y))
end

"`sign` times the entries of `y` that belong to `block`."
function block_entries!(block::Block{T}, y::Vector{T}, sign::Int) where {T}
    @inbounds for (position, j) in enumerate(block.indices)
        block.entries[position] = sign * y[j]
    end
    return block.entries
end

"Set `S` and the offset of `block`, with the other variables fixed at `y`."
function restrict!(block::Block{T}, cycling::Cycling{T}, y::Vector{T}) where {T}
    A, Q, h = cycling.A.value, cycling.Q.value, cycling.h
    checkpoint(cycling.cycles * length(A))
    S = block.newton.energy.A.value
    @inbounds for (position, j) in enumerate(block.indices)
        block.workspace.y[position] = y[j]
        each_lane(i -> S[i, position] = A[i, j], h)
    end
    @inbounds for (position, k, column) in block.links
        factor = y[k]
        each_lane(i -> S[i, position] = muladd(Q[i, column], factor, S[i, position]), h)
    end
    affine!(block.workspace.z, h, S, block_entries!(block, y, -1))
    return nothing
end

"Bring `h` up to date, after the entries of `block` in `y` have changed."
function update_arguments!(cycling::Cycling{T}, block::Block{T}, y::Vector{T}) where {T}
    S = block.newton.energy.A.value
    return affine!(cycling.h, block.workspace.z, S, block_entries!(block, y, 1))
end

block_stopping(::Type{Float32}) = Stopping(1.0f-3, DEFAULT_MAX_ITER)
block_stopping(::Type{Float64}) = Stopping(1.0e-11, DEFAULT_MAX_ITER)

function minimise!(cycling::Cycling{T}, workspace::Workspace{T}, ::Stopping{T}) where {T}
    (; y, z, saved) = workspace
    copyto!(saved, y)
    arguments!(cycling, z, y)
    objective = zero(T)
    for cycle in 1:cycling.cycles
        for block in cycling.blocks
            restrict!(block, cycling, y)
            objective = minimise!(block.newton, block.workspace, block_stopping(T)).objective
            for (position, j) in enumerate(block.indices)
                y[j] = block.workspace.y[position]
            end
            update_arguments!(cycling, block, y)
        end
        copyto!(saved, cycle * length(y) + 1, y, 1, length(y))
    end
    moved = last(cycling.blocks).workspace.y
    return completed(objective + (inner(y, y) - inner(moved, moved)) / 2, y, cycling.cycles)
end

# Until the first step is reversed, `dz` is the cotangent of `h`.
function adjoint!(cycling::Cycling{T}, workspace::Workspace{T}, ::Bool) where {T}
    point = copyto!(cycling.point, workspace.y)
    solved = true
    arguments!(cycling, workspace.z, point)
    for cycle in cycling.cycles:-1:1, block in Iterators.reverse(cycling.blocks)
        restrict!(block, cycling, point)
        for j in block.indices
            point[j] = workspace.saved[(cycle - 1) * length(point) + j]
        end
        solved &= reverse_block!(block, cycling, workspace)
        update_arguments!(cycling, block, point)
    end
    add_outer!(cycling.A.gradient, workspace.dz, point)
    add_outer!(cycling.Q.gradient, workspace.dz, pair_products!(cycling, point))
    return solved
end

"Reverse `update_arguments!`, the block's solve (by implicit differentiation), and `restrict!`."
function reverse_block!(block::Block{T}, cycling::Cycling{T}, workspace::Workspace{T}) where {T}
    (; A, Q, point) = cycling
    (; dy, dz) = workspace
    subproblem, S = block.workspace, block.newton.energy.A
    dS = add_outer!(fill!(S.gradient, 0), dz, subproblem.y)
    copyto!(subproblem.dy, block_entries!(block, dy, 1))
    add_transposed!(subproblem.dy, S.value, copyto!(subproblem.dz, dz))

    solved = adjoint!(block.newton, subproblem, false)

    add_outer!(dS, copyto!(dz, subproblem.dz), block_entries!(block, point, -1))
    add_transposed!(fill!(subproblem.dy, 0), S.value, dz)
    @inbounds for (position, j) in enumerate(block.indices)
        dy[j] = -subproblem.dy[position]
        each_lane(i -> A.gradient[i, j] += dS[i, position], dz)
    end
    @inbounds for (position, k, column) in block.links
        factor = point[k]
        dy[k] += sum_lanes(dz) do i
            Q.gradient[i, column] = muladd(dS[i, position], factor, Q.gradient[i, column])
            Q.value[i, column] * dS[i, position]
        end
    end
    return solved
end
