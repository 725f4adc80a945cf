"""
Solves the `KKT` equations by eliminating most constraints, and keeping the stiff ones in a Schur
complement.

The constraints of moderate curvature are added to the Hessian, as
`K = H + G' diag(soft) G + Σ a a'`, where each `a` in `coupled` is `G'u` for a coupling `u`. The
`stiff` ones would drown `H` there. Each has a further variable, and a column
`(L⁻¹ Gᵢ', eᵢ / √curvature)` in `basis`, whose `R'R` is their Schur complement. Either `K = L L'`,
or `L` is a diagonal scaling and conjugate gradients do the rest.

A stiff constraint also adds the curvature `augmentation` to `K`, which makes `K` definite for an
energy that is flat across it. That changes nothing for an active constraint, and at most
`1 / STIFF` for another.
"""
Base.@kwdef mutable struct SchurComplement{T} <: KKTSystem
    const energy::OpaqueEnergy{T}
    const region::Region
    const solver::HessianSystem{Float64} # for K
    const metric::Metric                 # L
    const soft::Vector{Float64} = zeros(length(region))
    const coupled::Vector{Vector{Float64}} = Vector{Float64}[]
    const stiff::Vector{Int} = Int[]
    const basis::Basis = Basis()
    const weights::Vector{Float64} = Float64[]
    const x::Vector{Float64} = zeros(variables(region))
    const values::Vector{Float64} = zeros(length(region))
    const work::NTuple{4, Vector{Float64}} = ntuple(_ -> Float64[], 4)
    augmentation::Float64 = 0
end

function SchurComplement(energy::Energy{T}, region::Region, solver::HessianSystem) where {T}
    n = variables(region)
    factored = solver isa CholeskySystem
    metric = factored ? factored_metric(solver.factor) : diagonal_metric(zeros(n))
    return SchurComplement{T}(; energy = OpaqueEnergy(energy, n, factored), region, solver, metric)
end

"`H` is the Hessian of the last `renew_hessian!`, so that a caller can keep it over several steps."
function factorise!(system::SchurComplement, kkt::KKT)
    (; region, metric, stiff, basis) = system
    curvature = kkt.curvature
    n = variables(region)
    separate_stiff!(system, curvature)
    empty!(system.coupled)
    for u in kkt.couplings
        push!(system.coupled, add_rows!(zero(kkt.x), region, u))
    end
    definite = factorise_soft!(system.solver, system)
    height = padded(Float64, n + count(i -> curvature[i] < Inf, stiff))
    foreach(vector -> resize!(vector, height), system.work)
    column = system.work[1]
    last_variable = n
    empty!(basis)
    for i in stiff
        solve_lower!(normal!(column, region, i), metric)
        if curvature[i] < Inf
            last_variable += 1
            column[last_variable] = inv(sqrt(curvature[i]))
        end
        push!(basis, column, max(remainder!(column, basis), floatmin()))
    end
    return definite
end

"Fill `stiff`, with the active constraints first, and `soft`."
function separate_stiff!(system::SchurComplement, curvature::Vector{Float64})
    (; region, soft, stiff, augmentation) = system
    (; hessian, μ) = system.energy
    n = variables(region)
    least_curvature = max(isempty(hessian) ? μ : minimum(j -> hessian[j, j], 1:n), augmentation)
    empty!(stiff)
    foreach(i -> curvature[i] == Inf && push!(stiff, i), eachindex(soft))
    for (i, D) in enumerate(curvature)
        # A simple bound only scales its own variable. Very many stiff constraints are stiff in
        # every direction, so that `H` no longer matters.
        apart = STIFF * least_curvature < D < Inf && !is_simple(region, i) && length(stiff) < 3n + 8
        apart && push!(stiff, i)
        soft[i] = apart || D == Inf ? augmentation : D
    end
    return nothing
end

function factorise_soft!(solver::CholeskySystem, system::SchurComplement)
    K, H = solver.factor, system.energy.hessian
    @inbounds for j in axes(K, 2)
        @simd for i in axes(K, 1)
            K[i, j] = H[i, j]
        end
    end
    foreach(a -> add_outer!(K, a, a), system.coupled)
    return factor_cholesky!(add_gram!(K, system.region.rows, system.soft))
end

# The scaling is Jacobi's preconditioner for `I` plus the simple bounds.
function factorise_soft!(::ConjugateGradients, system::SchurComplement)
    (; region, soft) = system
    scale = fill!(system.metric.scale, 1)
    foreach(i -> scale[first(bounded_variable(region, i))] += soft[i], region.simple)
    scale .= inv.(sqrt.(scale))
    return true
end

function solve_kkt!(kkt::KKT, system::SchurComplement)
    (; curvature, force, drift, x, ν, change) = kkt
    (; region, metric, soft, stiff, basis) = system
    w = resize!(system.weights, length(stiff))
    ν .= force .+ soft .* drift
    for (k, i) in enumerate(stiff)
        ν[i] = 0
        w[k] = -drift[i] - force[i] / curvature[i]
    end
    add_couplings!(ν, kkt, drift)
    target = add_rows!(copyto!(fill!(system.work[1], 0), kkt.gradient), region, ν)
    solve_lower!(target .= .-target, metric)
    solve_lower!(w, basis)
    solution, solved = solve_scaled!(system.solver, system, target, w, kkt.accuracy)
    solve_upper!(copyto!(x, 1, solution, 1, variables(region)), metric)
    multiply_rows!(change, region, x) .+= drift
    ν .= force .+ soft .* change
    solve_upper!(w, basis)
    for (k, i) in enumerate(stiff)
        ν[i] = w[k]
        change[i] = (w[k] - force[i]) / curvature[i]
    end
    add_couplings!(ν, kkt, change)
    return solved
end

"`ν += Σ u u'v`, over the couplings `u`."
function add_couplings!(ν::Vector{Float64}, kkt::KKT, v::Vector{Float64})
    return foreach(u -> combine!(ν, ν, inner(u, v), u), kkt.couplings)
end

"""
With `K̃ = L⁻¹ K L'⁻¹` and the `Q` of the basis, solve `K̃ v + Q h = target` and `Q'v = w`. Returns
`v` and whether that succeeded, and leaves `h` in `w`. After a Cholesky factorization `K̃` is the
identity.
"""
function solve_scaled!(::CholeskySystem, system::SchurComplement, target, w, accuracy)
    isempty(w) && return target, true
    basis = system.basis
    remainder!(target, basis)
    add_columns!(target, basis, w)
    w .= basis.along .- w
    return target, true
end

# `v` is `Q w` plus a vector in the null space of `Q'`, which conjugate gradients find.
function solve_scaled!(solver::ConjugateGradients, system::SchurComplement, target, w, accuracy)
    basis = system.basis
    _, v, residual = system.work
    function project_residual!()
        scaled_product!(residual, system, v)
        return remainder!(combine!(residual, target, -1.0, residual), basis)
    end
    resize!(solver, length(v))
    add_columns!(fill!(v, 0), basis, w)
    project_residual!()
    solved = solve_system!(v, solver, system, residual, accuracy)
    remainder!(v, basis)
    add_columns!(v, basis, w)
    isempty(w) || project_residual!()
    copyto!(w, 1, basis.along, 1, length(w))
    return v, solved
end

"`out = K̃ u`, which is the identity on the further variables."
function scaled_product!(out::Vector{Float64}, system::SchurComplement, u::Vector{Float64})
    (; region, metric, values) = system
    x = rescale!(copyto!(system.x, 1, u, 1, length(system.x)), metric)
    hessian_product!(copyto!(out, u), system.energy, x)
    add_rows!(out, region, multiply_rows!(values, region, x) .*= system.soft)
    for a in system.coupled
        view(out, eachindex(a)) .+= inner(x, a) .* a
    end
    return rescale!(out, metric)
end

"The product that conjugate gradients see: that of `K̃`, within the null space of `Q'`."
function hessian_product!(out::Vector{Float64}, system::SchurComplement, u::Vector{Float64})
    projected = copyto!(system.work[4], u)
    remainder!(projected, system.basis)
    remainder!(scaled_product!(out, system, projected), system.basis)
    return out
end
