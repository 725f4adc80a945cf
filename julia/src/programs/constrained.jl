export Constrained

"""
    Constrained(program, A; lower = -Inf, upper = Inf, varying = falses(size(A)), barrier, nonlinear)

    min f(y) - barrier Σ log(slack)  subject to  lower ≤ A y ≤ upper

A smooth `program` under constraints (section 4.3 of the thesis), which are met exactly if `barrier`
is zero. A sample may have its own `lower` and `upper`, and `coefficients` for the entries of `A`
that are `varying`, listed row by row. `nonlinear` lists further constraints on the values `A y`,
each of which becomes a `ConstraintBlock`.
"""
struct Constrained <: Program
    program::Program
    set::FeasibleSet
    barrier::Float64
    nonlinear::Vector{Any}
end

function Constrained(
    program::Program,
    A::AbstractMatrix;
    lower = -Inf,
    upper = Inf,
    varying::AbstractMatrix{Bool} = falses(size(A)),
    barrier::Real = default("smooth", "barrier"),
    nonlinear::AbstractVector = Any[],
)
    return Constrained(program, FeasibleSet(A, lower, upper, varying), barrier, nonlinear)
end

function check_fit(program::Program, constraints::ConstraintData)
    return isempty(constraints) ||
        throw(ArgumentError("only a Constrained program takes constraints"))
end

check_fit(constrained::Constrained, data::ConstraintData) = check_fit(constrained.set, data)

hidden(constrained::Constrained) = hidden(constrained.program)
blind_terms(constrained::Constrained) = blind_terms(constrained.program)
is_positive(constrained::Constrained, name::Symbol) = is_positive(constrained.program, name)

function mask!(constrained::Constrained, name::Symbol, array::Matrix)
    return mask!(constrained.program, name, array)
end

function shapes(constrained::Constrained, inputs::Int, n::Int, terms::Int)
    return shapes(constrained.program, inputs, n, terms)
end

function solver(constrained::Constrained, workspace::Workspace)
    (; program, set, barrier, nonlinear) = constrained
    name = barrier == 0 ? "cholesky" : linear_solver(program)
    system = hessian_system(Float64, name, length(workspace.y))
    return ConstrainedSolver(energy(program, workspace), workspace, set, barrier, system, nonlinear)
end
