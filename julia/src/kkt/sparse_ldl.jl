# The `ConicFactor` of large sparse programs. The ordering and the factorization are AMD and LDL of
# SuiteSparse, which is in Julia's standard library. They work in arrays that the caller owns, so
# threads share one analysis and a factorization allocates nothing.

using SuiteSparse_jll: libamd, libldl

"""
What a pattern decides: the place of each unknown in the order of elimination, the upper triangle
of the reordered matrix by columns, the elimination tree, and the columns of the factor. `targets`
has the position in that triangle of each diagonal entry, then of each entry of `P`, then of `E`.
Indices that SuiteSparse reads count from zero.
"""
struct SparseAnalysis
    places::Vector{Int32}
    offsets::Vector{Int32}
    indices::Vector{Int32}
    targets::Vector{Int32}
    parents::Vector{Int32}
    factor_offsets::Vector{Int32}
    operations::Float64 # multiplications in one factorization
end

"Call `f(row, column)` for each entry of the KKT matrix, in the order of `targets`."
function each_kkt_entry(f::F, P::SparseRows, E::SparseRows) where {F}
    n = size(E, 1)
    foreach(k -> f(k, k), 1:(n + size(E, 2)))
    for (matrix, before) in ((P, 0), (E, n)), i in 1:size(matrix, 2), j in row_indices(matrix, i)
        f(before + i, j + 1)
    end
    return nothing
end

"The pattern of the upper triangle by columns, once each unknown has moved to its entry of `places`."
function upper_triangle(P::SparseRows, E::SparseRows, places::Vector{Int32})
    count = length(places)
    keys = Int[]
    each_kkt_entry(P, E) do i, j
        row, column = minmax(places[i], places[j])
        push!(keys, (column - 1) * count + row - 1)
    end
    triangle = pattern_of_keys(copy(keys), count, count)
    return triangle, Int32[position_of(triangle, key ÷ count + 1, key % count + 1) for key in keys]
end

"The entries of AMD's report that count those of the factor, and the work of finding it."
const AMD_ENTRIES, AMD_OPERATIONS = 10, 12

function SparseAnalysis(P::SparseRows, E::SparseRows)
    count = size(E, 1) + size(E, 2)
    given, _ = upper_triangle(P, E, collect(Int32, 1:count))
    order, report = zeros(Int32, count), zeros(20)
    code = @ccall libamd.amd_order(
        count::Cint,
        Int32.(given.offsets)::Ptr{Cint},
        given.indices::Ptr{Cint},
        order::Ptr{Cint},
        C_NULL::Ptr{Cdouble},
        report::Ptr{Cdouble},
    )::Cint
    code >= 0 || throw(OutOfMemoryError())
    check_factor_size(report[AMD_ENTRIES])
    places = invperm(order .+ Int32(1))
    triangle, targets = upper_triangle(P, E, places)
    offsets, factor_offsets = Int32.(triangle.offsets), zeros(Int32, count + 1)
    parents, counts, flags = (zeros(Int32, count) for _ in 1:3)
    @ccall libldl.ldl_symbolic(
        count::Cint,
        offsets::Ptr{Cint},
        triangle.indices::Ptr{Cint},
        factor_offsets::Ptr{Cint},
        parents::Ptr{Cint},
        counts::Ptr{Cint},
        flags::Ptr{Cint},
        C_NULL::Ptr{Cint},
        C_NULL::Ptr{Cint},
    )::Cvoid
    operations = report[AMD_OPERATIONS]
    return SparseAnalysis(
        places,
        offsets,
        triangle.indices,
        targets,
        parents,
        factor_offsets,
        operations,
    )
end

function check_factor_size(count::Float64)
    count <= MAX_FACTOR_ENTRIES && return nothing
    message = "the program is not sparse enough for its size: its factorization would have " *
        "$(round(Int, count / 1.0e6)) million entries, above the limit of " *
        "$(MAX_FACTOR_ENTRIES ÷ 10^6) million"
    throw(ArgumentError(message))
end

"One thread's `L D L'` factor. `values` are those of the upper triangle."
Base.@kwdef struct SparseFactor <: ConicFactor
    analysis::SparseAnalysis
    values::Vector{Float64} = zeros(length(analysis.indices))
    L_indices::Vector{Int32} = zeros(Int32, last(analysis.factor_offsets))
    L_values::Vector{Float64} = zeros(length(L_indices))
    D::Vector{Float64} = zeros(length(analysis.places))
    scratch::Vector{Float64} = zero(D)
    counts::Vector{Int32} = zero(analysis.places)
    pattern::Vector{Int32} = zero(counts)
    flags::Vector{Int32} = zero(counts)
end

Base.length(factor::SparseFactor) = length(factor.L_values)

function factorise!(
    factor::SparseFactor,
    program::ConicProgram,
    E::HybridRows,
    r::Vector,
    δ::Float64,
)
    (; analysis, values, D) = factor
    (; places, targets) = analysis
    P, n, count = program.P.G, size(E.G, 1), length(places)
    checkpoint()
    foreach(j -> values[targets[j]] = 0, 1:n)
    for (k, value) in enumerate(P.values)
        values[targets[count + k]] = program.curvature * value
    end
    for (k, value) in enumerate(E.G.values)
        values[targets[count + length(P.values) + k]] = value
    end
    foreach(j -> values[targets[j]] += δ, 1:n)
    foreach(i -> values[targets[n + i]] = -(r[i] + δ), eachindex(r))
    finished = @ccall libldl.ldl_numeric(
        count::Cint,
        analysis.offsets::Ptr{Cint},
        analysis.indices::Ptr{Cint},
        values::Ptr{Cdouble},
        analysis.factor_offsets::Ptr{Cint},
        analysis.parents::Ptr{Cint},
        factor.counts::Ptr{Cint},
        factor.L_indices::Ptr{Cint},
        factor.L_values::Ptr{Cdouble},
        D::Ptr{Cdouble},
        factor.scratch::Ptr{Cdouble},
        factor.pattern::Ptr{Cint},
        factor.flags::Ptr{Cint},
        C_NULL::Ptr{Cint},
        C_NULL::Ptr{Cint},
    )::Cint
    return finished == count && all(k -> (k <= n ? D[places[k]] : -D[places[k]]) > 0, 1:count)
end

function solve_factored!(
    x::Vector{Float64},
    ν::Vector{Float64},
    factor::SparseFactor,
    E::HybridRows,
)
    (; L_indices, L_values, scratch) = factor
    (; places, factor_offsets) = factor.analysis
    n, count = size(E.G, 1), length(places)
    checkpoint(length(L_values))
    foreach(j -> @inbounds(scratch[places[j]] = x[j]), 1:n)
    foreach(i -> @inbounds(scratch[places[n + i]] = ν[i]), eachindex(ν))
    @ccall libldl.ldl_lsolve(
        count::Cint,
        scratch::Ptr{Cdouble},
        factor_offsets::Ptr{Cint},
        L_indices::Ptr{Cint},
        L_values::Ptr{Cdouble},
    )::Cvoid
    scratch ./= factor.D
    @ccall libldl.ldl_ltsolve(
        count::Cint,
        scratch::Ptr{Cdouble},
        factor_offsets::Ptr{Cint},
        L_indices::Ptr{Cint},
        L_values::Ptr{Cdouble},
    )::Cvoid
    foreach(j -> @inbounds(x[j] = scratch[places[j]]), 1:n)
    foreach(i -> @inbounds(ν[i] = scratch[places[n + i]]), eachindex(ν))
    return nothing
end
