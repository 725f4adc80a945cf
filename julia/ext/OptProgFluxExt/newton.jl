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

function minimise(method::Newton, energy::ModelEnergy{T}, X, Y, stopping::Stopping) where {T}
    convex = method.μ > 0
    samples = size(Y, 2)
    f, G = evaluate(energy, X, Y)
    if convex && !all(isfinite, f)
        # Any start gives the same minimiser, so one that overflows is given up.
        Y[:, .!isfinite.(f)] .= 0
        f, G = evaluate(energy, X, Y)
    end
    bound(i::Int) = norm(view(G, :, i)) / (convex ? T(method.μ) : one(T))
    progress = [OptProg.Progress(f[i], bound(i)) for i in 1:samples]
    status = fill(OptProg.MAX_ITER, samples)
    active = collect(1:samples)
    while !isempty(active)
        checkpoint()
        status[active] = OptProg.status_at.(progress[active], stopping.tol)
        S = zero(Y)
        if !convex
            stationary = filter(i -> status[i] == OptProg.CONVERGED, active)
            leave_saddles!(S, status, energy, X, Y, progress, stationary)
        end
        filter!(i -> status[i] == OptProg.MAX_ITER, active)
        filter!(i -> progress[i].iterations < stopping.max_iter, active)
        sloped = filter(i -> iszero(view(S, :, i)), active)
        if !isempty(sloped)
            columns = X[:, sloped], Y[:, sloped], G[:, sloped]
            S[:, sloped] = newton_steps(method.system, energy, columns...)
        end
        overflowed = filter(i -> !all(isfinite, view(S, :, i)), active)
        status[overflowed] .= OptProg.NON_FINITE
        setdiff!(active, overflowed)

        backtrack!(f, G, Y, energy, X, S, active)
        for i in active
            descended = OptProg.has_fallen(T, progress[i].objective, f[i])
            progress[i] = OptProg.after_step(progress[i], f[i], bound(i), descended)
        end
    end
    outcomes = Outcome.(progress, status)
    return Y, convex ? outcomes : map(without_bound, outcomes)
end

function without_bound((; objective, iterations, status)::Outcome{T}) where {T}
    return Outcome{T}(objective, iterations, status, Inf)
end

"Give a step in `S` to each `stationary` sample at which some direction curves downwards."
function leave_saddles!(S, status, energy::ModelEnergy{T}, X, Y, progress, stationary) where {T}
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
            is_idle = progress[i].idle >= OptProg.MOST_IDLE_STEPS
            status[i] = is_idle ? OptProg.STALLED : OptProg.MAX_ITER
        end
    end
    return nothing
end

"Move the columns `moving` of `Y` along `S`, halving each step until `f` falls. Updates `f` and `G`."
function backtrack!(f::Vector{T}, G, Y, energy::ModelEnergy{T}, X, S, moving::Vector{Int}) where {T}
    α = one(T)
    for _ in 1:OptProg.MOST_HALVINGS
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

function adjoint_pass(method::Newton, energy::ModelEnergy, X::Matrix, Y::Matrix, dY::Matrix)
    U, failed = solve_hessians(method.system, energy, X, Y, dY)
    dθ, dX, _ = mixed_derivatives(energy.rebuild, energy.θ, X, Y, -U)
    return dθ, dX, failed
end
