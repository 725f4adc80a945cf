using LinearAlgebra
using OptProg
using Random
using Test

@testset "OptProg" begin
    include("kernels.jl")
    # The compiler splits a vector that is wider than this processor's registers.
    @testset "$bits-bit kernels" for bits in setdiff([128, 256, 512], OptProg.register_bits())
        forced = Module()
        Core.eval(forced, :(using LinearAlgebra, Random, Test))
        withenv(() -> Base.include(forced, pathof(OptProg)), "PYOPTPROG_REGISTER_BITS" => bits)
        @test Core.eval(forced, :(OptProg.register_bits())) == bits
        Base.include(forced, joinpath(@__DIR__, "kernels.jl"))
    end
    include("thread_pool.jl")
    include("programs.jl")
    include("solvers.jl")
    include("constraints.jl")
    include("ball.jl")
    include("quadratic.jl")
    include("cones.jl")
    if Base.find_package("Flux") === nothing
        @warn "Flux is not installed, so its tests are skipped."
        @test_skip "flux.jl"
    else
        include("flux.jl")
    end
end
