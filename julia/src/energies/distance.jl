"`(y + z)' A (y + z) / 2`. `evaluate!` leaves `offset = y + z`."
struct DistanceEnergy{T} <: Energy{T}
    A::Parameter{T}
    z::Vector{T}
    dz::Vector{T}
    offset::Vector{T}
    v::Vector{T}
end

function DistanceEnergy(workspace::Workspace{T}) where {T}
    (; z, dz, terms, y) = workspace
    terms == length(y) || throw(DimensionMismatch("a distance needs an offset for each variable"))
    return DistanceEnergy{T}(parameter(workspace, :A, terms, terms), z, dz, zero(y), zero(z))
end

function evaluate!(g::Vector{T}, energy::DistanceEnergy{T}, y::Vector{T}) where {T}
    offset = combine!(energy.offset, y, one(T), energy.z)
    return inner(offset, hessian_product!(g, energy, offset)) / 2
end

hessian!(H::Matrix{T}, energy::DistanceEnergy{T}) where {T} = copyto!(H, energy.A.value)

function hessian_product!(out::Vector{T}, energy::DistanceEnergy{T}, u::Vector{T}) where {T}
    return copyto!(out, 1, product!(energy.v, energy.A.value, u), 1, length(u))
end

function pullback!(energy::DistanceEnergy{T}, ::Vector{T}, u::Vector{T}) where {T}
    (; A, offset) = energy
    energy.dz .-= product!(energy.v, A.value, u)
    for j in eachindex(u), i in eachindex(u)
        A.gradient[i, j] -= (u[i] * offset[j] + offset[i] * u[j]) / 2
    end
    return nothing
end
