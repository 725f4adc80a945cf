"""
Newton's method with backtracking, damped where the Hessian is not positive definite. With `μ > 0`
it stops once `‖∇f‖ / μ ≤ tol`. Otherwise it stops once `‖∇f‖ ≤ tol` and no direction curves
downwards. Its adjoint is Theorem 2: solve `H u = dy` and pull `-u` back.
"""
struct DampedNewton <: Minimiser
    μ::Float64
end

state_height(::DampedNewton, n::Int) = n

function minimise(
    method::DampedNewton,
    energy::ModelEnergy{T},
    X::Matrix{T},
    Y::Matrix{T},
    limits::Limits{T},
) where {T}
    μ, rows = T(method.μ), size(Y, 2)
    threshold = μ > 0 ? μ * limits.tol : limits.tol
    f, G = evaluate(energy, X, Y)
    outcomes, idle, active = Vector{Outcome{T}}(undef, rows), zeros(Int, rows), collect(1:rows)
    for iteration in 0:limits.max_iter
        checkpoint()
        sizes = [norm(view(G, :, row)) for row in 1:rows]
        function stop(row, status)
            bound = μ > 0 && status != OptProg.NON_FINITE ? sizes[row] / μ : T(Inf)
            outcomes[row] = Outcome{T}(f[row], iteration, status, bound)
        end
        if μ > 0
            foreach(row -> stop(row, OptProg.CONVERGED), active)
            filter!(row -> !(sizes[row] <= threshold && isfinite(f[row])), active)
        end
        isempty(active) && break
        H, moving, S = hessians(energy, X[:, active], Y[:, active]), Int[], zero(Y)
        for (slot, row) in enumerate(active)
            checkpoint()
            hessian = Symmetric(H[:, :, slot])
            if !(isfinite(f[row] + sizes[row]) && all(isfinite, hessian))
                stop(row, OptProg.NON_FINITE)
                continue
            end
            step = sizes[row] <= threshold ? escape_step(hessian) : damped_step(hessian, G[:, row])
            if step === nothing
                stop(row, OptProg.CONVERGED)
            elseif idle[row] >= 4 || iteration == limits.max_iter
                stop(row, idle[row] >= 4 ? OptProg.STALLED : OptProg.MAX_ITER)
            else
                S[:, row] = step
                push!(moving, row)
            end
        end
        before = copy(f)
        backtrack!(f, G, Y, energy, X, S, moving)
        for row in moving
            # Below the rounding of f and of its gradient, further steps only wander.
            progress = f[row] < before[row] - OptProg.rounding(before[row]) ||
                norm(view(G, :, row)) < sizes[row] / 2
            idle[row] = progress ? 0 : idle[row] + 1
        end
        copy!(active, moving)
    end
    return Y, outcomes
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

"A direction that leaves a maximum or a saddle, or `nothing` at a minimum."
function escape_step(H::Symmetric{T}) where {T}
    isposdef(H) && return nothing
    λ, V = eigen(H)
    return λ[1] < -sqrt(eps(T)) * maximum(abs, λ) ? V[:, 1] : nothing
end

"Move the columns `rows` of `Y` along `S`, halving each step until `f` falls. Updates `f` and `G`."
function backtrack!(f::Vector{T}, G, Y, energy::ModelEnergy{T}, X, S, rows::Vector{Int}) where {T}
    α = one(T)
    for _ in 1:60
        checkpoint()
        isempty(rows) && break
        trial = Y[:, rows] .+ α .* S[:, rows]
        values, gradients = evaluate(energy, X[:, rows], trial)
        rejected = Int[]
        for (slot, row) in enumerate(rows)
            g, value, slope = view(G, :, row), values[slot], view(gradients, :, slot)
            decrease = -α * dot(g, view(S, :, row))
            if OptProg.is_acceptable(() -> norm(slope) / norm(g), value, f[row], decrease)
                f[row], G[:, row], Y[:, row] = value, slope, view(trial, :, slot)
            else
                push!(rejected, row)
            end
        end
        rows, α = rejected, α / 2
    end
    return nothing
end

function adjoint_pass(
    ::DampedNewton,
    energy::ModelEnergy{T},
    X::Matrix{T},
    Y::Matrix{T},
    dY::Matrix{T},
) where {T}
    H, U, failed = hessians(energy, X, Y), zero(Y), zeros(Bool, size(Y, 2))
    for row in axes(Y, 2)
        checkpoint()
        hessian = Symmetric(H[:, :, row])
        factor = cholesky(hessian; check = false)
        failed[row] = !issuccess(factor)
        if all(isfinite, hessian)
            U[:, row] = failed[row] ? pinv(Matrix(hessian)) * dY[:, row] : factor \ dY[:, row]
        else
            U[:, row] .= NaN
        end
    end
    dθ, dX, _ = pullback(energy, X, Y, -U)
    return dθ, dX, failed
end
