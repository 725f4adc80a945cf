# Taking in one row of `solve_qp`, and scaling it for the solver.

"""
What one thread needs to solve one row after another. `program` is the last row as it was given, and
what was made of its matrices is kept for as long as the next ones are equal.

The solver works on `y / units`. `shared_units` are those that the matrices suggest, and `own_sizes` are
those that the whole row does. `stored_units` are read back from a state, and `narrow` is a solution
in Float32.
"""
mutable struct QuadraticSolver
    const program::StatedProgram
    const candidate::Candidate
    const face::Face
    const reduction::Reduction
    const constrained::ConstrainedSolver{Float64}
    const workspace::Workspace{Float64}
    const room::Metric
    const rows::Vector{Int}
    const ν::Vector{Float64}
    const equilibration::Equilibration
    const units::Vector{Float64}
    const shared_units::Vector{Float64}
    const own_sizes::Vector{Float64}
    const stored_units::Vector{Float64}
    const narrow::Vector{Float32}
    loaded::Bool # whether the last row was loaded without a fault
    has_shared_units::Bool
    has_own_sizes::Bool
    # Which of the program's arrays have changed since they were last scaled:
    new_P::Bool
    new_A::Bool
    new_limits::Bool
end

function QuadraticSolver(set::FeasibleSet, smoothing::Float64)
    n, m = size(set.A, 1), size(set.A, 2)
    objective = Objective(n, smoothing)
    workspace = Workspace(Dict{Symbol, Parameter{Float64}}(), n, n)
    system = CholeskySystem{Float64}(n)
    constrained = ConstrainedSolver(objective, workspace, set, smoothing, system)
    region = constrained.region
    return QuadraticSolver(
        StatedProgram(n, m),
        Candidate(region, objective),
        Face(region, objective),
        Reduction(region, objective),
        constrained,
        workspace,
        Metric(system.factor, zeros(n)),
        [],
        zeros(m),
        Equilibration(n),
        (ones(n) for _ in 1:4)...,
        zeros(Float32, n),
        false,
        false,
        false,
        true,
        true,
        true,
    )
end

"Take the arrays of `row`. With `again`, the last row loaded was of the same `data`."
function load_row!(
    solver::QuadraticSolver,
    data::QuadraticData,
    row::Int,
    errors::RelativeErrors,
    again::Bool,
)
    (; program, candidate) = solver
    known = solver.loaded && errors == program.errors
    solver.loaded = solver.has_own_sizes = false
    program.errors = candidate.errors = errors
    function is_new!(to::Array{Float64}, from::Array{Float64})
        known && again && last(size(from)) == 1 && return false
        return replace_with!(to, from, row) || !known
    end
    new_P, new_A = is_new!(program.P, data.P), is_new!(program.A, data.A)
    new_limits = is_new!(program.lower, data.lower) | is_new!(program.upper, data.upper)
    is_new!(program.q, data.q)
    new_P && !is_finite(program.P) && return BAD_P
    new_P && is_one_triangle(program.P) && return TRIANGULAR
    is_finite(program.q) || return BAD_Q
    new_A && !is_finite(program.A) && return BAD_A
    new_limits && any(isnan, program.lower) && return BAD_LOWER
    new_limits && any(isnan, program.upper) && return BAD_UPPER
    solver.new_P |= new_P
    solver.new_A |= new_A
    solver.new_limits |= new_limits
    solver.has_shared_units &= !(new_P || new_A)
    solver.loaded = true
    return SOUND
end

"Scale the row that is loaded for a first attempt to solve it. Returns whether `P` is convex."
function scale_row!(solver::QuadraticSolver)
    (; program, shared_units, equilibration) = solver
    if !solver.has_shared_units
        pattern = solver.candidate.region.set.A
        choose_units!(shared_units, equilibration, program.P, program.A, pattern)
        solver.has_shared_units = true
    end
    # Where a variable's entries of `P` are only rounding, the matrices alone may magnify them.
    return use_units!(solver, shared_units) || use_units!(solver, own_sizes!(solver))
end

"The variables' own sizes in the row that is loaded. They are estimated once, when first needed."
function own_sizes!(solver::QuadraticSolver)
    (; own_sizes, equilibration, program, constrained) = solver
    solver.has_own_sizes && return own_sizes
    solver.has_own_sizes = true
    pattern = constrained.region.set.A
    return estimate_sizes!(own_sizes, equilibration, program, pattern, constrained.τ)
end

"Scale the row to these `units`. If `P` is not convex in them, change nothing and return `false`."
function use_units!(solver::QuadraticSolver, units::Vector{Float64})
    (; program, candidate, reduction, room) = solver
    (; region, objective) = candidate
    load_objective!(units) = make_convex!(
        load_matrix!(objective, program.P, units),
        room,
        program.errors.P,
    )
    new_units = units != solver.units
    if (new_units || solver.new_P) && !load_objective!(units)
        load_objective!(solver.units)
        return false
    end
    copyto!(solver.units, units)
    view(objective.q, eachindex(units)) .= program.q .* units
    reduction.stale |= new_units || solver.new_P || solver.new_A
    (new_units || solver.new_A) && load_matrix!(region, program.A, j -> @inbounds units[j])
    # While the region stays, so does the centre that was found for it.
    if new_units || solver.new_A || solver.new_limits || region.moved
        set_limits!(region, program.lower, program.upper)
        list_equalities!(candidate)
    end
    solver.new_P = solver.new_A = solver.new_limits = false
    return true
end

function list_equalities!(candidate::Candidate)
    region = candidate.region
    return list_rows!(i -> is_equality(region, i), candidate.equalities, length(region))
end
