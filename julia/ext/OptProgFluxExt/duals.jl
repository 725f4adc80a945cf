# Second derivatives are forward mode over reverse mode: Zygote runs on dual numbers. The tag is
# ours, so the methods below change nothing for other users of ForwardDiff.

struct Direction end

const Directional{T} = Dual{Direction, T, 1}

"`y + ε u`"
along(y::T, u::T) where {T} = Dual{Direction}(y, u)

"The coefficient of `ε`."
derivative(x::Directional) = ForwardDiff.partials(x, 1)
derivative(x::Real) = zero(x)

"""
The `derivative` of each entry of the gradient that Zygote gave for the argument `like`. Zygote
gives `nothing` for an argument that the model ignores.
"""
derivatives(gradient::AbstractArray, like::A) where {A <: Array} = convert(A, derivative.(gradient))
derivatives(::Nothing, like::Array) = zero(like)
derivatives(gradient::NamedTuple, like::NamedTuple) = map(derivatives, gradient, like)
derivatives(::Nothing, like::NamedTuple) = map(zero, like)

# Zygote's broadcasting wraps our numbers in duals of its own, tagged `Nothing`.
ForwardDiff.:≺(::Type{Direction}, ::Type{Nothing}) = true
ForwardDiff.:≺(::Type{Nothing}, ::Type{Direction}) = false

# At zero, ForwardDiff's comparisons look at the derivative and its `abs` does not. Flux's sigmoid
# uses both, so its slope would change sign there: at `y = 0`, with zero biases and a blank input.
Base.signbit(x::Directional) = x < zero(x)
Base.abs(x::Directional) = ifelse(signbit(x), -x, x)

# A product of dual matrices is two or three real ones, which BLAS does many times faster.
const Plain{T} = Union{Matrix{T}, Adjoint{T, Matrix{T}}}

primal(A::Plain) = map(ForwardDiff.value, A)
tangent(A::Plain) = map(derivative, A)
primal(A::Adjoint{T, Matrix{T}}) where {T} = primal(parent(A))'
tangent(A::Adjoint{T, Matrix{T}}) where {T} = tangent(parent(A))'

function Base.:*(A::Plain{T}, B::Plain{Directional{T}}) where {T <: OptProg.Float}
    return along.(A * primal(B), A * tangent(B))
end

function Base.:*(A::Plain{Directional{T}}, B::Plain{T}) where {T <: OptProg.Float}
    return along.(primal(A) * B, tangent(A) * B)
end

function Base.:*(A::Plain{Directional{T}}, B::Plain{Directional{T}}) where {T <: OptProg.Float}
    left, right = primal(A), primal(B)
    return along.(left * right, mul!(tangent(A) * right, left, tangent(B), true, true))
end
