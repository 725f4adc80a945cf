# Which solver takes a batch. The `QuadraticSolver` works on dense arrays, with active sets first.
# The `ConicSolver` keeps sparse matrices sparse, and is the only one for cones.

const MAX_DENSE_VARIABLES = default("quadratic", "max_dense_variables")::Int
const MAX_FACTOR_ENTRIES = default("quadratic", "max_factor_entries")::Int

"""
The threads' solvers for one form of request. No result depends on their past. The dense ones have
room for the entries of `A` in `pattern`, and the conic ones for those of `P` and `A` that have the
`keys`, and for the `sides`.
"""
Base.@kwdef mutable struct PreparedQuadratic
    const smoothing::Float64
    const solvers::Vector{QuadraticSolver} = []
    pattern::Matrix{Bool} = zeros(Bool, 0, 0)
    const conic_solvers::Vector{ConicSolver} = []
    keys::NTuple{2, Vector{Int}} = (Int[], Int[])
    sides::Vector{Side} = []
    cones::ConeSizes = NO_CONES
end

function check_sizes(data::QuadraticData, count::Int)
    n, m = size(data)
    fits(array::Array, shape::Tuple) = size(array) in ((shape..., 1), (shape..., count))
    function matrix_fits(array::Array, coordinates::Coordinates, rows::Int)
        is_dense(coordinates) && return fits(array, (n, rows))
        return fits(array, (1, size(coordinates, 2))) && fits(coordinates, (2, size(array, 2)))
    end
    matrices_fit = matrix_fits(data.P, data.P_coordinates, n) &&
        matrix_fits(data.A, data.A_coordinates, m)
    vectors_fit = fits(data.q, (n,)) && fits(data.lower, (m,)) && fits(data.upper, (m,))
    cones_fit = row_count(data.cones) <= m && all(>(1), data.cones.second_order)
    n > 0 && matrices_fit && vectors_fit && cones_fit && return nothing
    throw(DimensionMismatch(
        "the arrays do not fit $n variables, $m constraints and $count samples",
    ))
end

"Up to this many variables, dense algebra is the quicker whatever the pattern."
const ALWAYS_DENSE_VARIABLES = 64
"A matrix with more than this share of its entries gains nothing from being sparse."
const SPARSE_SHARE = 0.1
"""
Where every variable has curvature, the active sets beat the sparse route up to this many variables:
if the samples share their matrices, or if `P` is diagonal and nearly all constraints are simple bounds.
"""
const ACTIVE_SET_VARIABLES = (shared = 128, simple = 400)

"""
Check the batch. If it takes the conic route, which alone differentiates `duals`, return the keys of
the entries of `P` and `A`. For the dense route return `nothing`.
"""
function conic_keys(prepared::PreparedQuadratic, data::QuadraticData, count::Int, duals::Bool)
    check_sizes(data, count)
    n, m = size(data)
    must = duals || row_count(data.cones) > 0
    if prepared.smoothing > 0
        must &&
            throw(ArgumentError("smoothing is only for linear constraints, without their duals"))
        return nothing
    end
    must |= n > MAX_DENSE_VARIABLES
    must || n > ALWAYS_DENSE_VARIABLES && is_mostly_zeros(data) || return nothing
    P, A = keys_of(data.P, data.P_coordinates, n, n), keys_of(data.A, data.A_coordinates, m, n)
    return must || !suits_active_sets(data, P, A) ? (P, A) : nothing
end

"Of a dense matrix, this counts only the first sample's entries."
function is_mostly_zeros(data::QuadraticData)
    n, m = size(data)
    function entry_count(array::Array{Float64, 3}, coordinates::Coordinates)
        is_dense(coordinates) || return size(coordinates, 2)
        total = 0
        @inbounds @simd for k in 1:min(size(array, 1) * size(array, 2), length(array))
            total += array[k] != 0
        end
        return total
    end
    entries = entry_count(data.P, data.P_coordinates) + entry_count(data.A, data.A_coordinates)
    return entries <= SPARSE_SHARE * n * (n + m)
end

"Whether every variable has curvature, in a program that is small enough. `P` and `A` are keys."
function suits_active_sets(data::QuadraticData, P::Vector{Int}, A::Vector{Int})
    n, m = size(data)
    n <= maximum(ACTIVE_SET_VARIABLES) && count(key -> key % (n + 1) == 0, P) >= n || return false
    entry_counts = zeros(Int, m)
    foreach(key -> entry_counts[key ÷ n + 1] += 1, A)
    length(P) == n && count(>(1), entry_counts) <= 4 && return true
    shared = is_shared(data.P, data.P_coordinates) && is_shared(data.A, data.A_coordinates)
    return shared && n <= ACTIVE_SET_VARIABLES.shared
end

"The batch on the route that `conic_keys` chose."
function routed_batch(
    prepared::PreparedQuadratic,
    ::Nothing,
    data::QuadraticData,
    count::Int,
    errors,
    narrow::Bool,
)
    (; solvers, smoothing) = prepared
    n, m = size(data)
    pattern = pattern_of(data.A, data.A_coordinates, m, n)
    pattern == prepared.pattern || empty!(solvers)
    prepared.pattern = pattern
    workers = worker_count(count, 4 * n * (n + m))
    return QuadraticBatch(solvers, workers, data, count, errors, narrow) do
        set = isempty(solvers) ? FeasibleSet(pattern) : solvers[1].candidate.region.set
        QuadraticSolver(set, smoothing)
    end
end

function routed_batch(
    prepared::PreparedQuadratic,
    keys::NTuple{2, Vector{Int}},
    data::QuadraticData,
    count::Int,
    errors,
    narrow::Bool,
)
    solvers, cones = prepared.conic_solvers, data.cones
    n, m = size(data)
    sides = list_sides!(Side[], data.lower, data.upper, row_count(cones))
    has_same_cones = cones.second_order == prepared.cones.second_order &&
        cones.exponential == prepared.cones.exponential
    has_same_cones && sides == prepared.sides && keys == prepared.keys || empty!(solvers)
    prepared.keys, prepared.sides, prepared.cones = keys, sides, cones
    isempty(solvers) && push!(solvers, first_solver(prepared, n, m))
    (; stated, method) = solvers[1]
    factor = method.kkt.factor
    # The threads' factors together stay within the limit of one.
    most_workers = max(MAX_FACTOR_ENTRIES ÷ max(length(factor)::Int, 1), 1)
    workers = min(worker_count(count, 400 * (n + m + sum(length, prepared.keys))), most_workers)
    return QuadraticBatch(solvers, workers, data, count, errors, narrow) do
        ConicSolver((P, E) -> another_factor(factor, P, E), stated.P, stated.A, sides, cones)
    end
end

"The solver that analyses the patterns. That of `P` is made symmetric, with all of its diagonal."
function first_solver(prepared::PreparedQuadratic, n::Int, m::Int)
    P_keys, A_keys = prepared.keys
    mirrored = [key % n * n + key ÷ n for key in P_keys]
    P = pattern_of_keys([P_keys; mirrored; 0:(n + 1):(n * n - 1)], n, n)
    A = pattern_of_keys(copy(A_keys), m, n)
    return ConicSolver(choose_factor, P, A, prepared.sides, prepared.cones)
end

"A multiplication in the dense kernels takes this share of the time of one in the sparse factor."
const DENSE_COST = 0.1

"The factor that takes the least work for matrices with these patterns."
function choose_factor(P::SparseRows, rows::HybridRows)
    E = rows.G
    n = size(E, 1)
    n <= ALWAYS_DENSE_VARIABLES && return NormalFactor(P, rows)
    analysis = SparseAnalysis(P, E)
    function row_work(i::Int)
        entry_count = length(entries(E, i))
        return entry_count > n ÷ 4 ? DENSE_COST * n^2 / 2 : float(entry_count)^2
    end
    dense_work = DENSE_COST * n^3 / 6 + 2 * n^2 + sum(row_work, 1:size(E, 2); init = 0.0)
    is_dense = n <= MAX_DENSE_VARIABLES && dense_work < analysis.operations
    return is_dense ? NormalFactor(P, rows) : SparseFactor(; analysis)
end

"A factor of the same kind for another thread. The analysis is shared."
another_factor(::NormalFactor, P::SparseRows, E::HybridRows) = NormalFactor(P, E)
another_factor(factor::SparseFactor, ::SparseRows, ::HybridRows) = SparseFactor(; factor.analysis)
