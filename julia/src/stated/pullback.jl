# The reverse pass of `solve_qp`.

"Each sample's adjoint goes into `x`, `ν` and `upper_shares`, and then into the `gradients`."
struct QuadraticReversal{S}
    batch::QuadraticBatch{S}
    gradients::QuadraticData
    state::Matrix{Float64}
    dY::Matrix{Float64}
    x::Matrix{Float64}
    ν::Matrix{Float64}
    upper_shares::Matrix{Float64}
end

"""
Fill the `gradients` that are not empty. A sample without a point adds nothing, whatever its `dY`.
For a `ConicSolver`, the cotangents of the multipliers may follow those of `y`.
"""
function pullback!(gradients::QuadraticData, batch::QuadraticBatch, state::Matrix, dY::Matrix)
    n, m = size(batch.data)
    size(state) == (state_size(batch.solvers[1]), batch.count) ||
        throw(DimensionMismatch("the solution does not belong to these programs"))
    size(dY, 2) == batch.count && size(dY, 1) in (n, n + m) ||
        throw(DimensionMismatch("dY must have the shape of y"))
    names = ("P", "q", "A", "lower", "upper")
    foreach(names, arrays(gradients), arrays(batch.data)) do name, gradient, array
        isempty(gradient) ||
            size(gradient) == size(array) ||
            throw(DimensionMismatch("the gradient of $name must have its shape"))
    end
    adjoints = map(height -> Matrix{Float64}(undef, height, batch.count), (n, m, m))
    job = QuadraticReversal(batch, gradients, state, dY, adjoints...)
    with_pool(length(batch.begun)) do pool
        parallel(reverse_programs!, pool, job, block_count(batch))
        parallel(sum_gradients!, pool, job, length(batch.begun))
    end
    return gradients
end

function reverse_programs!(job::QuadraticReversal, block::Int, worker::Int)
    (; batch, state, dY, x, ν, upper_shares) = job
    foreach(array -> fill!(view(array, :, samples_of(batch, block)), 0), (x, ν, upper_shares))
    return each_sample(batch, block, worker) do solver, sample
        (isnan(state[1, sample]) || iszero(view(dY, :, sample))) && return nothing
        adjoint!(job, solver, sample)
    end
end

"Solve the adjoint's equations at the solution of `sample`, and write their solution to `job`."
function adjoint!(job::QuadraticReversal, solver::QuadraticSolver, sample::Int)
    (; state, dY, x, ν, upper_shares) = job
    (; P, A, P_coordinates, A_coordinates) = job.batch.data
    shared = is_shared(P, P_coordinates) && is_shared(A, A_coordinates)
    adjoint!(solver, view(state, :, sample), view(dY, :, sample), shared)
    (; constrained, candidate) = solver
    (; τ, region, kkt) = constrained
    view(x, :, sample) .= view(kkt.x, axes(dY, 1)) .* solver.units
    @inbounds for i in eachindex(kkt.ν)
        ν[i, sample] = kkt.ν[i] / region.lengths[i]
        upper_shares[i, sample] = τ > 0 ? upper_share(constrained, i) : upper_share(candidate.λ[i])
    end
    return nothing
end

"""
Solve the adjoint's equations at the solution that `state` holds, into `solver.constrained.kkt`. The
`ReducedProgram` pays only if the samples have `shared` matrices.
"""
function adjoint!(solver::QuadraticSolver, state::AbstractVector, dy::AbstractVector, shared::Bool)
    (; candidate, constrained, workspace, units) = solver
    n = length(dy)
    use_units!(solver, copyto!(solver.stored_units, 1, state, length(state) - n + 1, n))
    workspace.dy .= dy .* units
    if constrained.τ > 0
        set_ridge!(solver, state[end - n])
        workspace.y .= view(state, 1:n) ./ units
        copyto!(workspace.saved, 1, state, n + 1, length(workspace.saved))
        return adjoint!(constrained, workspace, false)
    end
    (; region, kkt) = constrained
    λ = copyto!(candidate.λ, 1, state, n + 1, length(region))
    kkt.curvature .= ifelse.((λ .!= 0) .| (region.lower .== region.upper), Inf, 0.0)
    if shared && !suits_primal_dual(candidate) && factorise!(solver.reduced, kkt)
        return solve_adjoint!(kkt, solver.reduced, workspace.dy)
    end
    factorise!(solver.space, kkt)
    return solve_adjoint!(kkt, solver.space, workspace.dy)
end

"""
    dP = -(x y' + y x') / 2,    dq = -x,    dA = -(λ x' + ν y'),    d(bound) = ν

Each `part` takes some samples of a batched array, and some entries of a shared one, which is
therefore summed in the order of the samples.
"""
function sum_gradients!(job::QuadraticReversal, part::Int, ::Int)
    (; batch, gradients, state, x, ν, upper_shares) = job
    n = size(x, 1)
    parts = length(batch.begun)
    # Calls `add!(gradient, own, slot, sample)`, where `own` and `slot` index the last two axes.
    function each_term(add!::F, gradient::Array{Float64, N}) where {F, N}
        isempty(gradient) && return nothing
        shared = size(gradient, N) == 1
        own = shared ? portion(size(gradient, N - 1), parts, part) : 1:size(gradient, N - 1)
        for sample in (shared ? (1:batch.count) : portion(batch.count, parts, part))
            checkpoint(length(gradient) ÷ size(gradient, N))
            slot = shared ? 1 : sample
            if sample == 1 || !shared
                fill!(view(gradient, ntuple(Returns(:), Val(N - 2))..., own, slot), 0)
            end
            isnan(state[1, sample]) || add!(gradient, own, slot, sample)
        end
    end
    # Row `i` of a matrix loses `of_x(i, sample) x' + of_y(i, sample) y'`.
    function subtract_pairs!(
        gradient::Array,
        coordinates::Coordinates,
        rows::Int,
        of_x::X,
        of_y::Y,
    ) where {X, Y}
        return each_term(gradient) do d, own, slot, sample
            for i in (is_dense(coordinates) ? own : (1:0))
                a, b = of_x(i, sample), of_y(i, sample)
                a == b == 0 && continue
                @inbounds @simd ivdep for j in 1:n
                    d[j, i, slot] -= a * x[j, sample] + b * state[j, sample]
                end
            end
            each_stored(coordinates, sample, rows, n) do k, i, j
                k in own || return nothing
                d[1, k, slot] -= of_x(i, sample) * x[j, sample] + of_y(i, sample) * state[j, sample]
            end
        end
    end
    (; P_coordinates, A_coordinates) = batch.data
    subtract_pairs!(gradients.P, P_coordinates, n, (i, k) -> state[i, k] / 2, (i, k) -> x[i, k] / 2)
    subtract_pairs!(
        gradients.A,
        A_coordinates,
        size(ν, 1),
        (i, k) -> state[n + i, k],
        (i, k) -> ν[i, k],
    )
    each_term((dq, own, slot, k) -> @views(dq[own, slot] .-= x[own, k]), gradients.q)
    each_term(gradients.lower) do d, own, slot, k
        @views d[own, slot] .+= (1 .- upper_shares[own, k]) .* ν[own, k]
    end
    each_term(gradients.upper) do d, own, slot, k
        @views d[own, slot] .+= upper_shares[own, k] .* ν[own, k]
    end
    return nothing
end
