"""
Models that predict by solving an optimization program, `F(x) = argmin_y f(x, y)`, and learn by
differentiating the solution.
"""
module OptProg

using LinearAlgebra
using Random

# Precompiling the entry points takes most of the set-up time. Developers can turn it off.
const PRECOMPILE = get(ENV, "OPTPROG_PRECOMPILE", "yes") != "no"

# `true` while a workload should run so that its methods land in the package image.
precompiling() = PRECOMPILE && ccall(:jl_generating_output, Cint, ()) == 1

end
