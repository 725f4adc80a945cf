# The test that every solution of a sparse or conic program passes. It is that of
# `stated/certificate.jl`, with the entries of a cone held to the largest terms among them.

function Scales(solver::ConicSolver)
    program = solver.program
    G = program.G.G
    labels = connected_components(program)
    is_forced = zeros(Bool, length(labels))
    sizes = own_sizes!(solver) ./ program.column_scales ./ program.point_size
    reach = value_terms!(program.row_scratch, program, sizes)
    # Where most bounds are only rounding, the estimate falls short of what the others force.
    shortfall = 1.0
    for (k, edge) in enumerate(program.h)
        label = component_of(G, k, labels)
        forces = is_inequality(program, k) ? edge < 0 : edge != 0
        label > 0 && forces || continue
        is_forced[label] = true
        shortfall = max(shortfall, abs(edge) / reach[k] / 1024)
    end
    return Scales(sizes .*= shortfall, labels, is_forced)
end

"`out = |G| |x|`, and in each cone the largest of those."
function value_terms!(out::Vector{Float64}, program::ConicProgram, x::Vector{Float64})
    return share_largest!(map!(k -> row_size(program.G.G, k, x), out, eachindex(out)), program)
end

"`out = |G|' |z|`, where each entry of a cone counts as its largest."
function force_terms!(out::Vector{Float64}, program::ConicProgram, z::Vector{Float64})
    weights = share_largest!(program.row_scratch .= abs.(z), program)
    return add_row_terms!(fill!(out, 0), program.G.G, weights)
end

"Entry `j` of `|P| |x|`."
function curvature_terms(program::ConicProgram, j::Int, x::Vector{Float64})
    return program.curvature * row_size(program.P.G, j, x)
end

"`|x|' |P| |x|`"
function curvature_terms(program::ConicProgram, x::Vector{Float64})
    return sum(j -> abs(x[j]) * curvature_terms(program, j, x), eachindex(x))
end

"""
How closely a condition must hold: to a `share` of its terms, plus `noise` times what the solver's
rounding leaves. The errors of the caller's numbers come on top.
"""
struct Tolerance
    share::Float64
    noise::Float64
end

const POLISHED = Tolerance(ACCEPTED_ERROR, 1)

"An interior point is as far from each bound as from any other, whatever the size of its terms."
const UNPOLISHED = Tolerance(UNPOLISHED_ERROR, UNPOLISHED_ERROR / 100 / INHERITED_ERROR)

constraint_error(errors::RelativeErrors) = max(errors.A, errors.lower, errors.upper)

"Whether the polisher's primal residual is negligible."
function is_feasible(solver::ConicSolver, tolerance::Tolerance, scales)
    (; program, polisher, errors) = solver
    (; x, s) = polisher.point
    linear, residual = eachindex(linear_cones(program)), polisher.primal_residual
    # A linear constraint that has a slack may have another.
    miss(k::Int) = k in linear && s[k] > 0 ? max(-(s[k] + residual[k]), 0) : abs(residual[k])
    allowed = value_terms!(solver.primal_terms, program, x) .+= abs.(program.h)
    share_largest!(allowed, program) .*= tolerance.share + errors.A
    scales === nothing && return all(k -> miss(k) <= allowed[k], eachindex(s))

    noise = value_terms!(program.row_scratch, program, point_noise(x, scales))
    allowed .+= tolerance.noise .* noise .+ scaled_bound_error.(Ref(solver), eachindex(s))
    # Bounds that conflict by rounding leave a least-squares residual, which the small ones share.
    # It is itself the proof of the conflict, and must not prove more than rounding explains.
    spread = constraint_error(errors) / INHERITED_ERROR
    all(k -> miss(k) <= allowed[k] + spread * noise[k], eachindex(s)) || return false
    return sum(k -> miss(k) * (allowed[k] - miss(k)), eachindex(s); init = 0.0) >= 0
end

"How far rounding may have moved `h[k]` before it was given."
function scaled_bound_error(solver::ConicSolver, k::Int)
    (; program, stated, errors) = solver
    side = program.sides[k]
    error = bound_error(bound(stated, side), side.sign > 0 ? errors.upper : errors.lower)
    return error * abs(bound_scale(program, k))
end

"Whether the polisher's dual residual is negligible. It may keep the share `slope` of its terms."
function is_stationary(solver::ConicSolver, tolerance::Tolerance, slope::Float64, scales)
    (; program, polisher) = solver
    (; x, z) = polisher.point
    share = tolerance.share + slope
    residual, terms = polisher.dual_residual, force_terms!(solver.dual_terms, program, z)
    variables = eachindex(terms)
    costs = map!(
        j -> abs(program.q[j]) + curvature_terms(program, j, x),
        program.column_scratch,
        variables,
    )
    # Constraints that oppose each other can have vast multipliers, under which any point would pass.
    if max_norm(terms) > MOST_FORCE * max_norm(costs)
        scales === nothing && return false
        most = MOST_FORCE * max_norm(costs .* scales.sizes) ./ scales.sizes
        all(eps() .* terms .<= share .* most) || return false
        terms .= min.(terms, most)
    end
    terms .+= costs
    all(j -> abs(residual[j]) <= share * terms[j], variables) && return true
    if scales === nothing
        # In balanced scales, the last bit of the largest term is negligible for every variable.
        last_bit = eps() * max_norm(terms)
        is_small(j::Int) = abs(residual[j]) <= share * terms[j] + last_bit
        return all(is_small, variables) && is_balanced(program)
    end
    noise = stationarity_noise(program, x, terms, scales, slope, tolerance.noise)
    return all(j -> abs(residual[j]) <= share * terms[j] + noise[j], variables)
end

"Whether the polisher's point is a minimiser. It first goes exactly within its simple bounds."
function is_optimal(solver::ConicSolver, tolerance::Tolerance)
    (; errors, polisher) = solver
    meet_simple_bounds!(solver)
    has_objective(solver.program) || fill!(polisher.point.z, 0)
    share = tolerance.share + max(constraint_error(errors), errors.P, errors.q)
    measure!(polisher) <= 10 * share || return false
    balance_simple_bounds!(solver)
    has_small_gap(solver, share) || return false
    holds(scales -> is_feasible(solver, tolerance, scales), solver) || return false
    holds(scales -> is_stationary(solver, tolerance, 0.0, scales), solver) && return true
    # Along a flat direction, the rounding of the caller's numbers leaves a slope that nothing cancels.
    may_be_flat = tolerance == UNPOLISHED || was_singular(polisher)
    slope = max(errors.P, errors.q)
    return may_be_flat && holds(scales -> is_stationary(solver, tolerance, slope, scales), solver)
end

"Call `f(k, j, coefficient)` for each side `k` that bounds the single variable `j`."
function each_simple_bound(f::F, solver::ConicSolver) where {F}
    G, linear = solver.program.G.G, linear_cones(solver.program)
    @inbounds for k in solver.simple
        position = first(entries(G, k))
        coefficient = G.values[position]
        coefficient == 0 || linear.is_absent[k] || f(k, G.indices[position] + 1, coefficient)
    end
    return nothing
end

function meet_simple_bounds!(solver::ConicSolver)
    (; x, s), h = solver.polisher.point, solver.program.h
    return each_simple_bound(solver) do k, j, coefficient
        if s[k] == 0 || coefficient * x[j] > h[k]
            x[j] = h[k] / coefficient + 0.0
        end
    end
end

"Let the multiplier of each active simple bound cancel what it can of its variable's residual."
function balance_simple_bounds!(solver::ConicSolver)
    (; s, z), residual = solver.polisher.point, solver.polisher.dual_residual
    return each_simple_bound(solver) do k, j, coefficient
        s[k] == 0 || return nothing
        change = max(-residual[j] / coefficient, is_inequality(solver.program, k) ? -z[k] : -Inf)
        z[k] += change
        residual[j] += change * coefficient
    end
end

"Whether the slacks and the residuals leave the objective within this `share` of its least value."
function has_small_gap(solver::ConicSolver, share::Float64)
    (; program, polisher, errors) = solver
    (; x, s, z) = polisher.point
    gap = abs(inner(s, z)) +
        abs(inner(z, polisher.primal_residual)) +
        abs(inner(x, polisher.dual_residual))
    terms = inner(x, polisher.curved) + sum(j -> abs(program.q[j] * x[j]), eachindex(x))
    terms += SMALLEST_SIZE^2
    # Far enough along a flat direction, the rounding of `P x` would hide any slope.
    eps() * curvature_terms(program, x) <= 1.0e-3 * terms || return false
    allowed = share * terms
    gap <= allowed && return true
    rounding = sum(k -> abs(z[k]) * row_size(program.G.G, k, x), eachindex(z); init = 0.0)
    return gap <= allowed + constraint_error(errors) * rounding
end
