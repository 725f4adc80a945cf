# The solvers and the trainer are compiled ahead by their signatures, and nothing runs here. On
# Julia 1.12, code that Zygote had generated during precompilation failed once loaded into Python.

function precompile_solvers(::Type{T}) where {T}
    batch = ModelEnergy{T}, Matrix{T}, Matrix{T}
    for method in (Newton, FixedSteps)
        precompile(minimise, (method, batch..., Stopping{T}))
        precompile(adjoint_pass, (method, batch..., Matrix{T}))
    end
    precompile(newton_steps, (Factoring, batch..., Matrix{T}))
    precompile(solve_hessians, (Factoring, batch..., Matrix{T}))
    precompile(OptProg.flux_solve, (Program, Params{T}, Matrix{T}, Stopping{T}, Any, Bool))
    precompile(OptProg.flux_pullback, (Program, Params{T}, Matrix{T}, Matrix{T}, Matrix{T}))
    rule = typeof(Optimisers.Adam(0.1))
    for (A, scales) in ((Vector{T}, T), (Matrix{T}, T), (Matrix{T}, Adjoint{T, Vector{T}}))
        precompile(adam_step!, (A, A, rule, Tuple{A, A, NTuple{2, T}}, Bool, scales, T))
    end
    return nothing
end

get(ENV, "OPTPROG_PRECOMPILE", "") == "no" || foreach(precompile_solvers, (Float32, Float64))
