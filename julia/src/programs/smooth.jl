# A program that names no solver is smooth and strongly convex.

"`\"cholesky\"`, `\"cg\"` or `\"auto\"`."
linear_solver(::Program) = "auto"

function solver(program::Program, workspace::Workspace{T}) where {T}
    n = length(workspace.y)
    return Newton(energy(program, workspace), linear_system(T, linear_solver(program), n), n)
end
