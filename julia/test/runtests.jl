using LinearAlgebra
using OptProg
using Random
using Test

@testset "OptProg" begin
    include("kernels.jl")
    include("programs.jl")
    include("constraints.jl")
    include("quadratic.jl")
    if Base.find_package("Flux") === nothing
        @warn "Flux is not installed, so its tests are skipped."
        @test_skip "flux.jl"
    else
        include("flux.jl")
    end
end
