"Programs as Flux layers, Flux models as energies, and training with Flux."
module OptProgFluxExt

using ChainRulesCore: ChainRulesCore, NoTangent, Tangent, ignore_derivatives, unthunk
using Flux: Flux
using ForwardDiff: ForwardDiff, Dual
using Functors: Functors
using LinearAlgebra
using Optimisers: Optimisers
using OptProg: OptProg, Inputs, Outcome, Params, SparseRows, Stopping, checkpoint, is_converged
using OptProg: FluxProgram, LogSumExp, Program, Stack, TermSum, UnrolledDescent, WithFlux
using OptProg: ConstraintData, ProgramLayer, Samples, Solution, layer_params, reverse_pass, solve
using OptProg: CrossEntropy, ElementwiseLoss, Loss, LayerState, Tally, TrainingOptions, is_positive
using Random
using Zygote: Zygote

include("duals.jl")
include("energy.jl")
include("descent.jl")
include("linear_systems.jl")
include("newton.jl")
include("batches.jl")
include("models.jl")
include("thesis.jl")
include("solve.jl")
include("layer.jl")
include("quadratic.jl")
include("initial.jl")
include("training.jl")
include("precompile.jl")

end
