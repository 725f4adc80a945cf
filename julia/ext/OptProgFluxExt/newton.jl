"""
Newton's method with backtracking (Algorithm 1), for a batch. If the energy is `μ`-strongly convex,
it stops once `‖∇f‖ / μ ≤ tol`. With `μ = 0` it stops once `‖∇f‖ ≤ tol` and no direction curves
downwards. Its adjoint is Theorem 2: solve `H u = dy` and pull `-u` back.
"""
struct Newton <: Minimiser
    μ::Float64
    system::HessianSolver
end

state_height(::Newton, n::Int) = n

column_norms(G::Matrix) = map(norm, eachcol(G))

function minimise(
    method::Newton,
    energy::ModelEnergy{T},
    X::Matrix{T},
    Y::Matrix{T},
    limits::Limits{T},
) where {T}
    convex, samples = method.μ > 0, size(Y, 2)
    f, G = evaluate(energy, X, Y)
    if convex && !all(isfinite, f)
        # Any start gives the same minimiser, so one that overflows is given up.
        Y[:, .!isfinite.(f)] .= 0
        f, G = evaluate(energy, X, Y)
    end
    sizes = column_norms(G)
    least = copy(sizes)
    bounds() = convex ? sizes ./ T(method.μ) : sizes
    status = fill(OptProg.MAX_ITER, samples)
    iterations, idle = zeros(Int, samples), zeros(Int, samples)
    active = collect(1:samples)
    while !isempty(active)
        checkpoint()
        status[active] = OptProg.newton_status.(f, bounds(), limits.tol, idle)[active]
        S = zero(Y)
        if !convex
            stationary = filter(i -> status[i] == OptProg.CONVERGED, active)
            leave_saddles!(S, status, energy, X, Y, idle, stationary)
        end
        filter!(i -> status[i] == OptProg.MAX_ITER && iterations[i] < limits.max_iter, active)
        sloped = filter(i -> iszero(view(S, :, i)), active)
        if !isempty(sloped)
            S[:, sloped] = newton_steps(
                method.system,
                energy,
                X[:, sloped],
                Y[:, sloped],
                G[:, sloped],
            )
        end
        overflowed = filter(i -> !all(isfinite, view(S, :, i)), active)
        status[overflowed] .= OptProg.NON_FINITE
        setdiff!(active, overflowed)

        before = copy(f)
        backtrack!(f, G, Y, energy, X, S, active)
        for i in active
            sizes[i] = norm(view(G, :, i))
            idle[i] = OptProg.is_progress(sizes[i], least[i], f[i], before[i]) ? 0 : idle[i] + 1
            least[i] = min(least[i], sizes[i])
            iterations[i] += 1
        end
    end
    errors = ifelse.(convex .& (status .!= OptProg.NON_FINITE), bounds(), T(Inf))
    return Y, Outcome{T}.(f, iterations, status, errors)
end

"Give a step in `S` to each `stationary` sample at which some direction curves downwards."
function leave_saddles!(S, status, energy::ModelEnergy{T}, X, Y, idle, stationary) where {T}
    isempty(stationary) && return nothing
    H = hessians(energy, X[:, stationary], Y[:, stationary])
    for (slot, i) in enumerate(stationary)
        checkpoint()
        hessian = Symmetric(H[:, :, slot])
        if !all(isfinite, hessian)
            status[i] = OptProg.NON_FINITE
        elseif !isposdef(hessian)
            λ, V = eigen(hessian)
            λ[1] < -sqrt(eps(T)) * maximum(abs, λ) || continue
            S[:, i] = V[:, 1]
            status[i] = idle[i] >= OptProg.MOST_IDLE_STEPS ? OptProg.STALLED : OptProg.MAX_ITER
        end
    end
    return nothing
end

"Move the columns `moving` of `Y` along `S`, halving each step until `f` falls. Updates `f` and `G`."
function backtrack!(f::Vector{T}, G, Y, energy::ModelEnergy{T}, X, S, moving::Vector{Int}) where {T}
    α = one(T)
    for _ in 1:60
        checkpoint()
        isempty(moving) && break
        trial = Y[:, moving] .+ α .* S[:, moving]
        values, gradients = evaluate(energy, X[:, moving], trial)
        rejected = Int[]
        for (slot, i) in enumerate(moving)
            g, value, slope = view(G, :, i), values[slot], view(gradients, :, slot)
            decrease = -α * dot(g, view(S, :, i))
            if OptProg.is_acceptable(() -> norm(slope) / norm(g), value, f[i], decrease)
                f[i], G[:, i], Y[:, i] = value, slope, view(trial, :, slot)
            else
                push!(rejected, i)
            end
        end
        moving, α = rejected, α / 2
    end
    return nothing
end

function adjoint_pass(
    method::Newton,
    energy::ModelEnergy{T},
    X::Matrix{T},
    Y::Matrix{T},
    dY::Matrix{T},
) where {T}
    U, failed = solve_hessians(method.system, energy, X, Y, dY)
    dθ, dX, _ = mixed_derivatives(energy.rebuild, energy.θ, X, Y, -U)
    return dθ, dX, failed
end
