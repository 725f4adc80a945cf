"""
A way to solve `H u = r` for each column of a batch, where `H` is that sample's `∇²f`. Each defines:

- `newton_steps(solver, energy, X, Y, G)`: a descent direction near `-H⁻¹ g`, or NaN on overflow.
- `solve_hessians(solver, energy, X, Y, R)`: return `(U, failed)`, as exactly as rounding allows.
"""
abstract type HessianSolver end

"Form each Hessian, and factor it. It need not be positive definite."
struct Factoring <: HessianSolver end

"Conjugate gradients, which need only products with the Hessians. Those must be positive definite."
struct Iterating <: HessianSolver end

function newton_steps(::Factoring, energy::ModelEnergy{T}, X, Y, G) where {T}
    H, S = hessians(energy, X, Y), fill(T(NaN), size(Y))
    for i in axes(Y, 2)
        checkpoint(size(Y, 1)^3)
        hessian = Symmetric(H[:, :, i])
        all(isfinite, hessian) && (S[:, i] = damped_step(hessian, G[:, i]))
    end
    return S
end

"`-H⁻¹ g`. Unless `H` is positive definite, its eigenvalues `λ` become `|λ| + ‖g‖` first."
function damped_step(H::Symmetric{T}, g::Vector{T}) where {T}
    factor = cholesky(H; check = false)
    # A matrix that is singular but for rounding would give a step too long to backtrack from.
    if issuccess(factor)
        step = factor \ g
        norm(step) * eps(T) < 1 && return -step
    end
    λ, V = eigen(H)
    return -V * (V' * g ./ (abs.(λ) .+ norm(g)))
end

function solve_hessians(::Factoring, energy::ModelEnergy{T}, X, Y, R) where {T}
    H, U, failed = hessians(energy, X, Y), fill(T(NaN), size(Y)), ones(Bool, size(Y, 2))
    for i in axes(Y, 2)
        checkpoint(size(Y, 1)^3)
        hessian = Symmetric(H[:, :, i])
        all(isfinite, hessian) || continue
        factor = cholesky(hessian; check = false)
        failed[i] = !issuccess(factor)
        U[:, i] = failed[i] ? pinv(Matrix(hessian)) * R[:, i] : factor \ R[:, i]
    end
    return U, failed
end

function newton_steps(::Iterating, energy::ModelEnergy{T}, X, Y, G) where {T}
    accuracies = min.(T(0.1), sqrt.(column_norms(G)))
    return -first(conjugate_gradients(energy, X, Y, G, accuracies))
end

function solve_hessians(::Iterating, energy::ModelEnergy{T}, X, Y, R) where {T}
    accuracies = fill(OptProg.full_accuracy(T), size(R, 2))
    return conjugate_gradients(energy, X, Y, R, accuracies)
end

"The columns take their steps side by side, so that one pass gives all their products."
function conjugate_gradients(energy::ModelEnergy{T}, X, Y, R, accuracies::Vector{T}) where {T}
    n, samples = size(R)
    systems = [OptProg.ConjugateGradients{T}(n) for _ in 1:samples]
    solutions = [zeros(T, n) for _ in 1:samples]
    foreach(i -> OptProg.restart!(solutions[i], systems[i], R[:, i], accuracies[i]), 1:samples)
    unsolved = findall(!OptProg.is_solved, systems)
    for _ in 1:OptProg.most_steps(first(systems))
        checkpoint()
        isempty(unsolved) && break
        directions = stack(systems[i].direction for i in unsolved)
        products = hessian_products(energy.model, X[:, unsolved], Y[:, unsolved], directions)
        for (slot, i) in enumerate(unsolved)
            systems[i].product .= view(products, :, slot)
        end
        filter!(unsolved) do i
            OptProg.advance!(solutions[i], systems[i]) && !OptProg.is_solved(systems[i])
        end
    end
    return stack(solutions), Bool[!OptProg.is_solved(system) for system in systems]
end
