# The derivative of a solution under constraints of degree two. It is that of `solvers/adjoint.jl`,
# on the tangents at the solution and with the Hessian of the Lagrangian.

function adjoint!(solver::ProductSolver{T}, workspace::Workspace{T}, training::Bool) where {T}
    (; energy, region, linear, model) = solver
    isnan(workspace.y[1]) && return true
    own = solver.workspace
    copyto!(own.y, workspace.y)
    copyto!(own.dy, workspace.dy)
    copyto!(own.saved, workspace.saved)
    copyto!(solver.multipliers, 1, own.saved, 1, length(region))
    linearise!(linear.region, evaluate!(region, own.y))
    training || evaluate!(solver.point.gradient, energy, workspace.y)
    renew_hessian!(energy)
    size = load_hessian!(solver)
    exact = false
    for (; across, shift) in CONVEXIFICATIONS
        linear.system.augmentation = across * size
        model.ridge = shift * size
        solved = adjoint!(linear, own, training)
        # An inequality that training has released may leave no minimiser. A shift still descends.
        exact = solved && (shift == 0 || training)
        solved && break
    end
    linear.system.augmentation = model.ridge = 0
    pullback!(energy, workspace.y, linear.kkt.x)
    return exact
end

"The coefficient of a monomial `m` has the gradient `-(λ ∇m'x + ν m)`."
function store_constraint_gradients!(gradients, solver::ProductSolver, y::Vector, sample::Int)
    (isempty(gradients) || isnan(y[1])) && return nothing
    (; region, linear, multipliers) = solver
    (; x, ν) = linear.kkt
    u = region.u
    store_bound_gradients!(gradients, linear, sample)
    for place in axes(gradients.coefficients, 1)
        (; row, first, second) = region.monomials[region.set.varying[place] + 1]
        value = second == 0 ? u[first] : u[first] * u[second]
        slope = second == 0 ? x[first] : x[first] * u[second] + u[first] * x[second]
        gradients.coefficients[place, sample] = -multipliers[row] * slope -
            ν[row] / linear.region.lengths[row] * value
    end
    return nothing
end
