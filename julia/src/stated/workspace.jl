# Taking in one sample of `solve_qp`, and scaling it for the methods.

"""
What one thread needs to solve one sample after another. `program` is the last sample as it was
given, and what was made of its matrices is kept for as long as the next ones are equal.

The methods work on `y / units`. `shared_units` are those that the matrices suggest, and `own_sizes`
are those that all the sample's arrays do. `stored_units` are read back from a state.
"""
Base.@kwdef mutable struct QuadraticSolver
    const program::StatedProgram
    const constrained::ConstrainedSolver{Float64}
    const workspace::Workspace{Float64}
    const candidate::Candidate
    const space::NullSpace = NullSpace(; candidate.region, candidate.objective)
    const reduced::ReducedProgram
    const scratch_metric::Metric
    const equilibration::Equilibration = Equilibration(length(program.q))
    const units::Vector{Float64} = ones(length(program.q))
    const shared_units::Vector{Float64} = copy(units)
    const own_sizes::Vector{Float64} = copy(units)
    const stored_units::Vector{Float64} = copy(units)
    const narrow::Vector{Float32} = zeros(Float32, length(units)) # the solution in Float32
    const sides::Vector{Side} = Side[]
    P::SparseRows{Float64} = sparse_pattern(
        Returns(()),
        0,
        0,
    ) # as the interior-point method takes it
    method::Union{Nothing, Embedding} = nothing
    const unpacked::Vector{Float64} = Float64[] # scratch for a matrix that comes as stored entries
    loaded::Bool = false                        # whether the last sample was loaded without a fault
    has_shared_units::Bool = false
    has_own_sizes::Bool = false
    # Which of the program's arrays have changed since they were last scaled:
    new_P::Bool = true
    new_A::Bool = true
    new_bounds::Bool = true
end

function QuadraticSolver(set::FeasibleSet, smoothing::Float64)
    n, m = size(set.A, 1), size(set.A, 2)
    objective = QuadraticObjective(; P = zeros(padded(Float64, n), n), smoothing)
    workspace = Workspace(Dict{Symbol, Parameter{Float64}}(), n, n)
    system = CholeskySystem{Float64}(n)
    constrained = ConstrainedSolver(objective, workspace, set, smoothing, system)
    region = constrained.region
    candidate = Candidate(; region, objective)
    reduced = ReducedProgram(; space = NullSpace(; region, objective), candidate.equalities)
    scratch_metric = Metric(system.factor, zeros(n))
    program = StatedProgram(n, m)
    return QuadraticSolver(; program, constrained, workspace, candidate, reduced, scratch_metric)
end

"Take the arrays of `sample`, and return its `Fault`. With `again`, the last one was of the same `data`."
function load_sample!(solver::QuadraticSolver, data::QuadraticData, sample, errors, again::Bool)
    (; program, candidate) = solver
    known = solver.loaded && errors == candidate.errors
    solver.loaded = solver.has_own_sizes = false
    candidate.errors = errors
    function is_new!(to::Array{Float64}, from::Array{Float64})
        known && again && last(size(from)) == 1 && return false
        return replace_with!(to, from, sample) || !known
    end
    function is_new_matrix!(to::Matrix{Float64}, from::Array{Float64, 3}, coordinates::Coordinates)
        is_dense(coordinates) && return is_new!(to, from)
        known && again && is_shared(from, coordinates) && return false
        return replace_with!(to, from, coordinates, sample, solver.unpacked) || !known
    end
    new_P = is_new_matrix!(program.P, data.P, data.P_coordinates)
    new_A = is_new_matrix!(program.A, data.A, data.A_coordinates)
    new_bounds = is_new!(program.lower, data.lower) | is_new!(program.upper, data.upper)
    is_new!(program.q, data.q)
    new_P && !is_finite(program.P) && return BAD_P
    new_P && is_one_triangle(program.P) && return TRIANGULAR
    is_finite(program.q) || return BAD_Q
    new_A && !is_finite(program.A) && return BAD_A
    new_bounds && any(isnan, program.lower) && return BAD_LOWER
    new_bounds && any(isnan, program.upper) && return BAD_UPPER
    solver.new_P |= new_P
    solver.new_A |= new_A
    solver.new_bounds |= new_bounds
    solver.has_shared_units &= !(new_P || new_A)
    solver.loaded = true
    return SOUND
end

"Scale the sample for a first attempt to solve it. Returns whether `P` is convex."
function scale_sample!(solver::QuadraticSolver)
    (; program, shared_units, equilibration) = solver
    if !solver.has_shared_units
        choose_units!(shared_units, equilibration, program, solver.candidate.region.set.A)
        solver.has_shared_units = true
    end
    # Where a variable's entries of `P` are only rounding, the matrices alone may magnify them.
    return use_units!(solver, shared_units) || use_units!(solver, own_sizes!(solver))
end

"The variables' own sizes in this sample. They are estimated once, when first needed."
function own_sizes!(solver::QuadraticSolver)
    (; own_sizes, equilibration, program) = solver
    (; region, objective, errors) = solver.candidate
    solver.has_own_sizes && return own_sizes
    solver.has_own_sizes = true
    τ = objective.smoothing
    return estimate_sizes!(own_sizes, equilibration, program, errors, region.set.A, τ)
end

"Scale the sample to these `units`. If `P` is not convex in them, change nothing and return `false`."
function use_units!(solver::QuadraticSolver, units::Vector{Float64})
    (; program, candidate) = solver
    (; region, objective) = candidate
    function load_objective!(units::Vector{Float64})
        load_matrix!(objective, program.P, units)
        return make_convex!(objective, solver.scratch_metric, candidate.errors.P)
    end
    new_units = units != solver.units
    new_P = new_units || solver.new_P
    new_A = new_units || solver.new_A
    if new_P && !load_objective!(units)
        load_objective!(solver.units)
        return false
    end
    copyto!(solver.units, units)
    view(objective.q, eachindex(units)) .= program.q .* units
    solver.reduced.has_space &= !(new_P || new_A)
    new_A && load_matrix!(region, program.A, j -> @inbounds units[j])
    # While the region stays, so does the centre that was found for it.
    if new_A || solver.new_bounds || region.relaxed
        set_bounds!(region, program.lower, program.upper)
        list_equalities!(candidate)
    end
    solver.new_P = solver.new_A = solver.new_bounds = false
    return true
end

function list_equalities!(candidate::Candidate)
    region = candidate.region
    return list_indices!(i -> is_equality(region, i), candidate.equalities, length(region))
end
