# A program that names no solver is smooth and strongly convex.

"`\"cholesky\"`, `\"cg\"` or `\"auto\"`."
linear_solver(::Program) = "auto"

function solver(program::Program, workspace::Workspace{T}) where {T}
    n = length(workspace.y)
    system = hessian_system(T, linear_solver(program), n, MOST_CHOLESKY_VARIABLES.smooth)
    return Newton(energy(program, workspace), system, n)
end
