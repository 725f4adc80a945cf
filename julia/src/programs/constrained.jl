export Constrained

"""
    Constrained(program, A; lower = -Inf, upper = Inf, varying = falses(size(A)), barrier, products, nonlinear)

    min f(y) - barrier Σ log(slack)  subject to  lower ≤ A y ≤ upper

A smooth `program` under constraints (section 4.3 of the thesis), which are met exactly if `barrier`
is zero. A sample may have its own `lower` and `upper`, and `coefficients` for the entries of `A`
that are `varying`, listed row by row.

For constraints of degree two, `products` lists pairs `(i, j)`, and `A` has one more column for each
product `y[i] y[j]`. The minimiser is then local, unless the constraints are convex. Without
products, `nonlinear` may list further constraints on the values `A y`, each of which becomes a
`ConstraintBlock`.
"""
struct Constrained <: Program
    program::Program
    set::FeasibleSet
    barrier::Float64
    products::Matrix{Int} # a pair in each column, counted from zero
    nonlinear::Vector{Any}
end

function Constrained(
    program::Program,
    A::AbstractMatrix;
    lower = -Inf,
    upper = Inf,
    varying::AbstractMatrix{Bool} = falses(size(A)),
    barrier::Real = default("smooth", "barrier"),
    products::AbstractVector = [],
    nonlinear::AbstractVector = Any[],
)
    set = FeasibleSet(A, lower, upper, varying)
    resize!(set.origin, size(A, 2) - length(products))
    pairs = Int[pair[k] - 1 for k in 1:2, pair in products]
    return Constrained(program, set, barrier, pairs, nonlinear)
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
    (; program, set, barrier, products, nonlinear) = constrained
    if !isempty(products)
        isempty(nonlinear) || throw(ArgumentError("nonlinear blocks cannot go with products"))
        objective = energy(program, workspace)
        return invokelatest(ProductSolver, objective, workspace, set, products, barrier)::Solver
    end
    name = barrier == 0 ? "cholesky" : linear_solver(program)
    system = hessian_system(Float64, name, length(workspace.y))
    objective = energy(program, workspace)
    general = ConstrainedSolver(objective, workspace, set, barrier, system, nonlinear)
    return suits_box(general) ? BoxSolver(general) : general
end
