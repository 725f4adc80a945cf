export TermSum

"""
    TermSum(; activation = "q", quadratic_rows = 0, hidden = 0, blind_terms = 0, linear_solver = "auto")

    f = Σᵢ pᵢ g(Aᵢ y + zᵢ) + ‖C y - d‖² / 2 + ‖y‖² / 2

Equation 4.20 of the thesis, or 4.18 (`p = 1`, no `C` or `d`) without quadratic rows. With
`blind_terms`, that many leading terms do not see the input and the others do not see the outputs
(4.45 and 4.46).
"""
Base.@kwdef struct TermSum <: Program
    activation::String = default("TermSum", "activation")
    quadratic_rows::Int = default("TermSum", "quadratic_rows")
    hidden::Int = default("smooth", "hidden")
    blind_terms::Int = 0
    linear_solver::String = default("smooth", "linear_solver")
end

hidden(program::TermSum) = program.hidden
blind_terms(program::TermSum) = program.blind_terms
linear_solver(program::TermSum) = program.linear_solver
is_positive(::TermSum, name::Symbol) = name === :p

function mask!(program::TermSum, name::Symbol, array::Matrix)
    if name === :A && program.blind_terms > 0
        array[(program.blind_terms + 1):end, 1:(end - program.hidden)] .= 0
    end
    return array
end

function examples(::Type{TermSum})
    few, many = 0, 4 * MOST_NEWTON_VARIABLES
    return Program[TermSum(; quadratic_rows = 1, hidden) for hidden in (few, many)]
end

function shapes(program::TermSum, inputs::Int, n::Int, terms::Int)
    k, affine = program.quadratic_rows, affine_shapes(inputs, n, terms)
    return k == 0 ? affine : (; affine..., p = (terms,), C = (k, n), d = (k,))
end

const MOST_NEWTON_VARIABLES = default("TermSum", "most_newton_variables")

function solver(program::TermSum, workspace::Workspace{T}) where {T}
    f = energy(program, workspace)
    n = length(workspace.y)
    system = hessian_system(T, program.linear_solver, n)
    program.linear_solver == "auto" || return Newton(f, system, n)
    n > MOST_NEWTON_VARIABLES && return ManyVariables(f, system)
    return Newton(f, system, n, DenseSecants(f))
end

function energy(program::TermSum, workspace::Workspace)
    activation = CONVEX_ACTIVATIONS[program.activation]
    k = program.quadratic_rows
    k == 0 && return TermSumEnergy(workspace, activation, 1, unit_weights(workspace), nothing)
    C = parameter(workspace, :C, k, length(workspace.y))
    d = parameter(workspace, :d, k)
    p = parameter(workspace, :p, workspace.terms)
    return TermSumEnergy(workspace, activation, 1, p, Quadratic(C, d))
end
