"""
An energy of any type and precision `T`, seen as one in Float64. The field `energy` has an abstract
type, so that the constrained methods are compiled once for all energies.

Arguments and results pass through the other fields, since a dynamic call would allocate them.
`hessian` is empty unless the KKT system factors it.
"""
Base.@kwdef mutable struct OpaqueEnergy{T} <: Energy{Float64}
    const energy::Energy{T}
    const input::Vector{T}
    const output::Vector{T} = zero(input)
    const hessian::Matrix{T}
    value::Float64 = 0
    μ::Float64 = convexity(energy)
end

function OpaqueEnergy(energy::Energy{T}, n::Int, factored::Bool) where {T}
    hessian = zeros(T, padded(T, n), factored ? n : 0)
    return OpaqueEnergy{T}(; energy, input = zeros(T, n), hessian)
end

"Call `action(opaque, opaque.energy)`, which is compiled for that energy's own type."
function dispatch(action::F, opaque::OpaqueEnergy) where {F}
    invokelatest(action, opaque, opaque.energy)
    return opaque
end

load_input!(opaque::OpaqueEnergy, x::Vector) = copyto!(opaque.input, 1, x, 1, length(opaque.input))

convexity(opaque::OpaqueEnergy) = opaque.μ

function refresh!(opaque::OpaqueEnergy)
    dispatch(opaque) do opaque, energy
        refresh!(energy)
        opaque.μ = convexity(energy)
        nothing
    end
    return nothing
end

function evaluate!(gradient::Vector{Float64}, opaque::OpaqueEnergy, y::Vector)
    load_input!(opaque, y)
    dispatch(opaque) do opaque, energy
        opaque.value = evaluate!(opaque.output, energy, opaque.input)
        nothing
    end
    copyto!(gradient, opaque.output)
    return opaque.value
end

"Bring `opaque.hessian` to the point that was last evaluated."
function renew_hessian!(opaque::OpaqueEnergy)
    isempty(opaque.hessian) && return opaque
    return dispatch((opaque, energy) -> hessian!(opaque.hessian, energy), opaque)
end

# This one has a name because `Workloads` must compile it: only large or hard programs call it.
function opaque_product!(opaque::OpaqueEnergy, energy::Energy)
    return hessian_product!(opaque.output, energy, opaque.input)
end

function hessian_product!(out::Vector{Float64}, opaque::OpaqueEnergy, u::Vector{Float64})
    load_input!(opaque, u)
    return copyto!(out, dispatch(opaque_product!, opaque).output)
end

function pullback!(opaque::OpaqueEnergy, y::Vector, u::Vector)
    copyto!(opaque.output, y)
    load_input!(opaque, u)
    dispatch((opaque, energy) -> pullback!(energy, opaque.output, opaque.input), opaque)
    return nothing
end
