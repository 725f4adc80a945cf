"""
A factorization of the quasi-definite matrix `[P + δI  E'; E  -diag(r) - δI]`. Each defines:

- `factorise!(factor, program, E, r, δ)`, which returns whether every pivot has the right sign;
- `solve_factored!(x, ν, factor, E)`, which overwrites the right-hand side with the solution;
- `length(factor)`, the number of its entries.
"""
abstract type ConicFactor end

"A vector over the columns of `E`, and one over its rows."
struct KKTVector
    x::Vector{Float64}
    ν::Vector{Float64}
    KKTVector(x::Vector{Float64}, ν::Vector{Float64}) = new(zero(x), zero(ν))
end

"""
    P x + E'ν = f,    E x - r ν = g

The linearised optimality conditions of a `ConicProgram`, in the frames of its `ConeBlock`s. `E` has
the rotated rows of `G`, with the second-order cones' extra rows and columns, and `r` has their
compliances. The vectors over the columns are padded.

The `factor` is of these equations regularised by `δ`, which makes it exist in any order of the
pivots. Iterative refinement then takes the regularisation out again. That is slow if `δ` is large
beside the matrix's small eigenvalues, and fails if `δ` is so small that rounding spoils the factor.
So a solve that struggles sets `next_δ`, towards where the two errors are equal.
"""
Base.@kwdef mutable struct ConicKKT
    const program::ConicProgram
    const E::HybridRows
    const factor::ConicFactor
    const r::Vector{Float64} = zeros(size(E.G, 2))
    const f::Vector{Float64} = zeros(padded(Float64, size(E.G, 1)))
    const g::Vector{Float64} = zero(r)
    const x::Vector{Float64} = zero(f)
    const ν::Vector{Float64} = zero(r)
    const left::KKTVector = KKTVector(f, r) # the residuals, weighted as by `multiply!`
    const change::KKTVector = KKTVector(f, r)
    const directions::Vector{KKTVector} = KKTVector[]
    const images::Vector{KKTVector} = KKTVector[]
    δ::Float64 = REGULARISATION
    next_δ::Float64 = REGULARISATION
end

"The pattern of `E`. A rotated row has an entry wherever a row of its cone has."
function rotated_pattern(program::ConicProgram)
    G = program.G.G
    n, m = size(G, 1), size(G, 2)
    _, second_order, exponential = program.cones
    function joint(range::UnitRange{Int})
        return unique!(sort!(G.indices[(G.offsets[first(range)] + 1):G.offsets[last(range) + 1]]))
    end
    rows = Vector{Vector{Int32}}(undef, m + length(second_order.ranges))
    foreach(i -> rows[i] = row_indices(G, i), 1:m)
    for (c, range) in enumerate(second_order.ranges)
        rows[first(range)] = rows[m + c] = joint(range)
        foreach(i -> push!(rows[i], n + c - 1), tail(range))
    end
    each_cone(range -> fill!(view(rows, range), joint(range)), exponential)
    return sparse_pattern(i -> rows[i], length(rows), n + length(second_order.ranges))
end

"Take the rows of `G`, once they have changed."
function load_rows!(kkt::ConicKKT)
    each_block(block -> load_rows!(kkt.E, block, kkt.program.G), kkt.program)
    return kkt
end

"Factorise at the blocks' present frames, with `δ` or as much more as rounding needs."
function factorise!(kkt::ConicKKT, δ::Float64 = kkt.next_δ)
    (; program, E) = kkt
    each_block(block -> rotate_rows!(E, block, program.G), program)
    kkt.δ = δ
    while !(factorise!(kkt.factor, program, E, kkt.r, kkt.δ)::Bool)
        kkt.δ < MOST_REGULARISATION || return false
        kkt.δ *= 10
    end
    kkt.next_δ = kkt.δ
    return true
end

"`out = v` in the frames."
function to_frame!(out::Vector{Float64}, kkt::ConicKKT, v::Vector{Float64})
    copyto!(out, v)
    each_block(block -> to_frame!(out, block, v), kkt.program)
    return out
end

"The steps that the frames' multipliers `ν` stand for."
function from_frame!(Δs::Vector{Float64}, Δz::Vector{Float64}, kkt::ConicKKT, ν::Vector{Float64})
    return each_block(block -> from_frame!(Δs, Δz, block, ν, kkt.r), kkt.program)
end

"Set `f = factor v`, where `v` is over the program's own variables."
function set_forces!(kkt::ConicKKT, factor::Float64, v::Vector{Float64})
    view(fill!(kkt.f, 0), eachindex(v)) .= factor .* v
    return kkt
end
