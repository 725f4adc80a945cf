"""
A group of convex inequalities for the interior-point method. A block owns its slacks `s`, its
multipliers `λ`, its barrier `-Σ log s` and its saved state.

It never sees `y`, only the values `v = G y` of the region's constraints, so `A` needs a row, with
infinite bounds if need be, for each value that it reads. `G` is `A` with rows of length one. The
stated values are `region.lengths .* (v + region.origin_values)`, and both vectors can change with
the sample.

The method follows the path on which `λ s = t`, for a barrier of weight `t`. A block defines:

| method | what it does |
|---|---|
| `start!(block, v)` | Set the slacks at `v`, and return whether that is strictly inside |
| `centre!(block, t)` | Set `λ = t / s` |
| `degree(block)` | The number of its inequalities |
| `add_multipliers!(w, block)` | Add to `w` what makes `G'w` its force on `y` |
| `centrality(block, t)` | `Σ (√(λ s) - √t)²`, its part of the error bound |
| `linearise!(kkt, block)` | Add its curvature, and any couplings, to the `KKT` equations |
| `aim!(kkt, block, t, share)` | Add the force that aims at `λ s = t`, less a `share` of the last `Δλ Δs` |
| `set_direction!(block, Δv)` | Find `Δs` and `Δλ` for that change of `v`, from the present point |
| `step_to_boundary(block)` | The step length at which a slack reaches zero, or `Inf` |
| `barrier_slope(block)` | The derivative of the barrier along the direction |
| `complementarity(block, α)` | `λ's` at present, and after a step of length `α` |
| `move_slacks!(block, α)` | Go to `α` along the direction, and return the barrier there, or `Inf` |
| `move_multipliers!(block, t)` | Let the multipliers take their step too |
| `state_size(block)` | The length of the state that the reverse pass needs |
| `save!(state, block)` | Write that state |
| `restore!(kkt, block, state, t)` | Read it, and add the curvature at that solution to `kkt` |

Numbers are returned as `Float64`, but for `degree` and `state_size`. `set_direction!` may come
without `aim!`, and then only `Δs` is used. A block that is not linear is made by
`new_block(constraint, region)`, for a `constraint` that is listed in `Constrained`.
`julia/test/ball.jl` is a whole example.
"""
abstract type ConstraintBlock end

function new_block end

"A step covers this share of the way to the boundary, for slacks and for multipliers."
const TO_BOUNDARY = 0.99

"The longest step, up to 1, that stays inside a boundary at the given `distance`."
damped_step(distance::Float64) = min(1.0, TO_BOUNDARY * distance)

"The step length along `change` at which an entry of the positive `x` reaches zero, or `Inf`."
function step_to_zero(x::Vector{Float64}, change::Vector{Float64})
    fastest = floatmin()
    @inbounds @fastmath for k in eachindex(x)
        fastest = max(fastest, -change[k] / x[k])
    end
    return fastest > floatmin() ? inv(fastest) : Inf
end
