# The loop and the line search that every damped Newton method shares. A method supplies only its
# step.

"""
Where a method stands after some `iterations`. `error_bound` bounds the distance to the minimiser,
and `least` is the smallest such bound so far. The last `idle` steps have made no progress.
"""
struct Progress{T}
    objective::T
    error_bound::T
    least::T
    iterations::Int
    idle::Int
end

"The progress at the starting point."
function Progress(objective::T, error_bound::T) where {T}
    return Progress{T}(objective, error_bound, error_bound, 0, 0)
end

"The progress after one more step. The step counts if it has `descended`, or shrunk the error bound."
function after_step(before::Progress{T}, objective::T, error_bound::T, descended::Bool) where {T}
    idle = descended || error_bound < T(PROGRESS) * before.least ? 0 : before.idle + 1
    least = min(before.least, error_bound)
    return Progress{T}(objective, error_bound, least, before.iterations + 1, idle)
end

"Whether an objective has fallen by more than its rounding error in the precision `T`."
has_fallen(::Type{T}, before::Real, now::Real) where {T} = now <
    before - objective_rounding(T(before))

"The status that a sample would have if it stopped now. `MAX_ITER` means that more steps may help."
function status_at(progress::Progress, tol::Real)
    isfinite(progress.objective + progress.error_bound) || return NON_FINITE
    progress.error_bound <= tol && return CONVERGED
    return progress.idle >= MOST_IDLE_STEPS ? STALLED : MAX_ITER
end

function Outcome(progress::Progress{T}, status::Status) where {T}
    error_bound = status == NON_FINITE ? T(Inf) : progress.error_bound
    return Outcome{T}(progress.objective, progress.iterations, status, error_bound)
end

"Repeat `progress = step(progress)` until there is a reason to stop, and return the `Outcome`."
@inline function drive(step::F, progress::Progress, stopping::Stopping) where {F}
    while true
        status = status_at(progress, stopping.tol)
        if status != MAX_ITER || progress.iterations >= stopping.max_iter
            return Outcome(progress, status)
        end
        progress = step(progress)
    end
end

"Halve the step length `α` until `is_accepted(α)`, and return it. Zero means that none was accepted."
@inline function backtrack(is_accepted::F, α::Real) where {F}
    for _ in 1:MOST_HALVINGS
        is_accepted(α) && return α
        α /= 2
    end
    return zero(α)
end

"""
Armijo's test of a step from `f` to `value`, along a slope that promises `decrease`. Near the
optimum the fall is lost to rounding. A step then passes if `shrinkage()`, the ratio of the new
error bound to the old one, is a half or less.
"""
@inline function is_acceptable(shrinkage::F, value::T, f::T, decrease::T) where {F, T}
    value <= f - T(SUFFICIENT_DECREASE) * decrease + objective_rounding(f) && return true
    return value <= f + sqrt(eps(T)) * (1 + abs(f)) && shrinkage() <= 0.5
end

"The Euclidean norm, by the quick way unless the squares overflow."
function magnitude(x::Vector)
    square = inner(x, x)
    return isfinite(square) ? sqrt(square) : norm(x)
end
