relu(z) = max(z, zero(z))

# The derivative of each activation, as a function of its output `y`.
slope_at(::typeof(relu), y) = oftype(y, y > 0)
slope_at(::typeof(tanh), y) = 1 - y^2
slope_at(::typeof(identity), y) = one(y)

"`y = activation(z)`: an ordinary dense layer, in the form of a solver."
struct Elementwise{T} <: Solver{T}
    activation::Union{typeof(relu), typeof(tanh), typeof(identity)}
end

function minimise!(layer::Elementwise{T}, workspace::Workspace{T}, ::Stopping{T}) where {T}
    (; y, z) = workspace
    @inbounds for j in eachindex(y)
        y[j] = layer.activation(z[j])
    end
    return completed(zero(T), y, 0)
end

function adjoint!(layer::Elementwise{T}, workspace::Workspace{T}, ::Bool) where {T}
    (; y, dy, dz) = workspace
    @inbounds for j in eachindex(y)
        dz[j] = slope_at(layer.activation, y[j]) * dy[j]
    end
    return true
end
