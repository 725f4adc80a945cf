"""
What one thread needs to solve one sparse or conic sample after another. `stated` is the last sample
as it was given, and its matrices stay scaled for as long as the next ones are equal. `sizes` are
those of the variables from which that scaling began.
"""
Base.@kwdef mutable struct ConicSolver
    const stated::SparseProgram
    const method::Embedding
    const program::ConicProgram = method.program
    const polisher::Polisher = Polisher(; method.kkt)
    const given_P::SparseRows{Float64} = zeroed(stated.P) # before it was made symmetric
    const given_A::SparseRows{Float64} = zeroed(stated.A)
    const equilibration::Equilibration = Equilibration(length(stated.q))
    const ones::Vector{Float64} = one.(stated.q)
    const sizes::Vector{Float64} = copy(ones)
    const own_sizes::Vector{Float64} = copy(ones)
    const primal_terms::Vector{Float64} = zero(program.h)
    const dual_terms::Vector{Float64} = zero(program.q)
    const ray::Vector{Float64} = zero(program.q)
    const narrow::Vector{Float64} = zero(program.q) # the solution, rounded to Float32
    const simple::Vector{Int} = simple_sides(program)
    errors::RelativeErrors = NO_ERRORS
    iterations::Int = 0
    loaded::Bool = false # whether the last sample was loaded without a fault
    is_scaled::Bool = false
    is_polished::Bool = false
    has_own_sizes::Bool = false
end

"A solver for matrices with the patterns of `P` and `A`, whose factor comes from `new_factor`."
function ConicSolver(
    new_factor::F,
    P::SparseRows,
    A::SparseRows,
    sides::Vector,
    cones::ConeSizes,
) where {F}
    n, m = size(A, 1), size(A, 2)
    stated = SparseProgram(zeroed(P), zeros(n), zeroed(A), zeros(m), zeros(m))
    return ConicSolver(; stated, method = Embedding(new_factor, ConicProgram(P, A, sides, cones)))
end

"The linear sides that bound a single variable."
function simple_sides(program::ConicProgram)
    return filter(k -> length(entries(program.G.G, k)) == 1, eachindex(linear_cones(program)))
end

"Take the arrays of `sample`, and return its `Fault`. With `again`, the last one was of the same `data`."
function load_sample!(solver::ConicSolver, data::QuadraticData, sample::Int, errors, again::Bool)
    (; stated, given_P, given_A) = solver
    known = solver.loaded && errors == solver.errors
    solver.loaded = solver.has_own_sizes = false
    solver.errors = errors
    is_kept(array::Array, coordinates::Array) = known && again && is_shared(array, coordinates)
    if !is_kept(data.P, data.P_coordinates)
        read_matrix!(given_P, data.P, data.P_coordinates, sample)
        is_finite(given_P.values) || return BAD_P
        is_one_triangle(given_P) && return TRIANGULAR
        solver.is_scaled &= !symmetrise!(stated.P, given_P) && known
    end
    if !is_kept(data.A, data.A_coordinates)
        read_matrix!(given_A, data.A, data.A_coordinates, sample)
        is_finite(given_A.values) || return BAD_A
        solver.is_scaled &= !replace_with!(stated.A.values, given_A.values, 1) && known
    end
    replace_with!(stated.q, data.q, sample)
    replace_with!(stated.lower, data.lower, sample)
    replace_with!(stated.upper, data.upper, sample)
    is_finite(stated.q) || return BAD_Q
    any(isnan, stated.lower) && return BAD_LOWER
    any(isnan, stated.upper) && return BAD_UPPER
    cone_sides = (length(eachindex(linear_cones(solver.program))) + 1):length(solver.program.sides)
    all(k -> isfinite(bound(stated, solver.program.sides[k])), cone_sides) || return BAD_CONE
    solver.loaded = true
    return SOUND
end

"Make `P` the symmetric part of `given`, whose pattern is symmetric. Returns whether that changed it."
function symmetrise!(P::SparseRows{Float64}, given::SparseRows{Float64})
    changed = false
    for i in 1:size(P, 2), k in entries(P, i)
        entry = given.values[k] / 2 + given.values[position_of(given, P.indices[k] + 1, i)] / 2
        changed |= entry !== P.values[k]
        P.values[k] = entry
    end
    return changed
end

"The variables' own sizes in this sample. They are estimated once, when first needed."
function own_sizes!(solver::ConicSolver)
    (; own_sizes, equilibration, stated, errors) = solver
    solver.has_own_sizes && return own_sizes
    solver.has_own_sizes = true
    return estimate_sizes!(own_sizes, equilibration, stated, errors, stated.A, 0.0)
end

"""
Scale the sample for a first attempt to solve it. Returns whether `P` is convex. The scales of the
matrices serve, unless the sample's numbers are out of balance in them.
"""
function scale_sample!(solver::ConicSolver)
    is_convex = use_sizes!(solver, solver.ones)
    is_convex && is_balanced(solver.program) && return true
    return use_sizes!(solver, own_sizes!(solver)) || is_convex && use_sizes!(solver, solver.ones)
end

"Scale the sample, beginning from these `sizes`. Returns whether `P` is convex in those scales."
function use_sizes!(solver::ConicSolver, sizes::AbstractVector{Float64})
    (; program, stated) = solver
    if !(solver.is_scaled && sizes == solver.sizes)
        solver.is_scaled = false
        load_matrices!(program, stated, copyto!(solver.sizes, sizes))
        make_convex!(solver.method.kkt, solver.errors.P) || return false
        load_rows!(solver.method.kkt)
        solver.is_scaled = true
    end
    load_vectors!(program, stated)
    return true
end

"Whether the program's `P` is positive semi-definite, once `least_raise` has raised its diagonal."
function make_convex!(kkt::ConicKKT, relative::Float64)
    (; program, E) = kkt
    P = program.P.G
    n = size(P, 2)
    program.largest_curvature == 0 && return true
    noise = noise_share(n) * program.largest_curvature
    length(P.values) == n && return all(>=(-noise), P.values)
    positions = [position_of(P, j, j) for j in 1:n]
    diagonal = P.values[positions]
    # Without constraints, the KKT matrix has pivots of the right signs just if `P` is definite.
    fill!(E.G.values, 0)
    refresh!(E)
    fill!(kkt.r, 1)
    program.curvature = 1
    share = least_raise(n, relative) do trial
        P.values[positions] .= diagonal .+ trial .* diagonal
        factorise!(kkt.factor, program, E, kkt.r, noise)::Bool
    end
    refresh!(program.P)
    return share !== nothing
end
