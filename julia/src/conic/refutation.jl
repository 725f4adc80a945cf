# Proofs that a sparse or conic program has no solution. Each search returns `INFEASIBLE` or
# `UNBOUNDED` with the proof in the polisher's point, or `STALLED` if it finds none.

"Try the interior-point method's own point, polished and as it is."
function refute_by_point!(solver::ConicSolver)
    (; method, polisher) = solver
    polish!(polisher, method.point, REGULARISATION, 0.0)
    verdict = refutation(solver)
    verdict == STALLED || return verdict
    copy_scaled!(polisher.point, method.point, 1.0)
    return refutation(solver)
end

"""
If the KKT equations are singular and have no solution, their null space holds a ray or a proof. The
regularised step is then mostly along it, and so is the residual that no step removes.
"""
function refute_by_null_space!(solver::ConicSolver)
    (; method, polisher, program) = solver
    start = method.direction
    rays = [copy(start.x), method.dual_residual]
    proofs = [copy(start.z), method.primal_residual]
    for (ray, proof) in zip(rays, proofs), is_ray in (true, false)
        start.x .= is_ray * -sign(inner(program.q, ray)) .* ray
        start.z .= !is_ray * -sign(inner(program.h, proof)) .* proof
        iszero(start.x) && iszero(start.z) && continue
        slacks!(start.s, program, start.x, 0.0)
        polish!(polisher, start, REGULARISATION, 0.0)
        verdict = refutation(solver)
        verdict == STALLED || return verdict
    end
    return STALLED
end

"Judge the polisher's point."
function refutation(solver::ConicSolver)
    (; x, z) = solver.polisher.point
    # The part of the point that tends to zero is only rounding.
    least = AIMED_ERROR / ACCEPTED_ERROR * max(max_norm(x), max_norm(z))
    max_norm(z) > least && proves_infeasible(solver) && return INFEASIBLE
    return max_norm(x) > least && proves_ray(solver) ? UNBOUNDED : STALLED
end

"""
Whether the polisher's multipliers prove that no point meets the constraints: their normals cancel,
and their bounds do not, by more than the errors of those bounds.
"""
function proves_infeasible(solver::ConicSolver)
    (; program, polisher) = solver
    z = polisher.point.z
    linear = eachindex(linear_cones(program))
    faint = FAINT_WEIGHT * max_norm(z)
    foreach(k -> z[k] = abs(z[k]) > faint ? z[k] : 0.0, linear)
    margin = -inner(program.h, z)
    for (k, weight) in enumerate(z)
        margin -= weight == 0 ? 0.0 : abs(weight) * scaled_bound_error(solver, k)
    end
    residual = add_rows!(fill!(polisher.dual_residual, 0), program.G, z)
    terms = force_terms!(solver.dual_terms, program, z)
    max_norm(residual) <= ACCEPTED_ERROR * max_norm(terms) || return false
    sizes = Scales(solver).sizes
    left = rounding = 0.0
    for j in eachindex(sizes)
        rounding += (solver.errors.A + INHERITED_ERROR) * terms[j] * sizes[j]
        left += max(abs(residual[j]) - INHERITED_ERROR * terms[j], 0) * sizes[j]
    end
    return margin > rounding + PROVED_DISTANCE * left
end

"""
Whether the objective falls for ever along the polisher's `x`: `P` does not bend it, its slacks `s`
stay in their cones, and its slope is negative.
"""
function proves_ray(solver::ConicSolver)
    (; program, polisher, errors) = solver
    (; x, s) = polisher.point
    scales = Scales(solver)
    # The method leaves a trace of the same relative size in every variable.
    noise = PARALLEL * maximum(relative_sizes(x, scales)) .* scales.sizes
    residual = slacks!(polisher.primal_residual, program, x, 0.0)
    allowed = ACCEPTED_ERROR .* abs.(x) .+ noise
    terms = value_terms!(solver.primal_terms, program, allowed)
    linear = linear_cones(program)
    for k in eachindex(s)
        miss = is_inequality(program, k) ? -residual[k] : abs(residual[k] - s[k])
        miss <= terms[k] || terms[k] == 0 && k in eachindex(linear) || return false
    end
    curved = multiply_curvature!(polisher.curved, program, x)
    all(j -> abs(curved[j]) <= curvature_terms(program, j, allowed), eachindex(x)) || return false
    rounding = (INHERITED_ERROR + errors.P) * curvature_terms(program, x)
    inner(x, curved) <= rounding + curvature_terms(program, noise) || return false
    slope_noise = sum(j -> abs(program.q[j]) * (errors.q * abs(x[j]) + noise[j]), eachindex(x))
    return inner(program.q, x) < -slope_noise
end
