"""
A fixed number of gradient steps `y ← y - α ∇f` on any energy. The workspace saves the point before
each step, and the adjoint reverses the steps, last first.
"""
struct Descent{T, E <: Energy{T}} <: Solver{T}
    energy::E
    steps::Int
    α::T
    gradient::Vector{T}
    point::Vector{T}
    u::Vector{T}
end

function Descent(energy::Energy{T}, workspace::Workspace{T}, steps::Int, α::Real) where {T}
    y = workspace.y
    reserve!(workspace, :path, steps * length(y))
    return Descent(energy, steps, T(α), zero(y), zero(y), zero(y))
end

refresh!(descent::Descent) = refresh!(descent.energy)

function minimise!(descent::Descent{T}, workspace::Workspace{T}, ::Stopping{T}) where {T}
    (; energy, gradient) = descent
    (; y, saved) = workspace
    for step in 1:descent.steps
        checkpoint(descent.steps * length(workspace.z))
        copyto!(saved, (step - 1) * length(y) + 1, y, 1, length(y))
        evaluate!(gradient, energy, y)
        combine!(y, y, -descent.α, gradient)
    end
    return completed(evaluate!(gradient, energy, y), y, descent.steps)
end

function adjoint!(descent::Descent{T}, workspace::Workspace{T}, ::Bool) where {T}
    (; energy, gradient, point, u) = descent
    (; dy, saved) = workspace
    for step in descent.steps:-1:1
        checkpoint(descent.steps * length(workspace.z))
        copyto!(point, 1, saved, (step - 1) * length(point) + 1, length(point))
        evaluate!(gradient, energy, point)
        u .= descent.α .* dy
        pullback!(energy, point, u)
        step > 1 && combine!(dy, dy, -one(T), hessian_product!(gradient, energy, u))
    end
    return true
end
