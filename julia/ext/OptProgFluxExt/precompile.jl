# Zygote's first gradient takes longer to compile than most fits take to run.

function train_once(::Type{T}, program::Program, loss::Loss{T}, outputs::Int) where {T}
    params = as_params(T, initial(program, Xoshiro(0), 3, outputs, 4))
    averages() = Params{T}(name => zero(array) for (name, array) in params)
    state = LayerState{T}(params, averages(), averages(), zeros(T, 0, 0), ones(T, 3))
    options = TrainingOptions(; batch_size = 2, tol = 1.0e-3, dropout = 0.1)
    return OptProg.flux_train!(
        Program[program],
        [state],
        ones(T, 3, 2),
        loss,
        [1, 2],
        [0.01],
        Tally(),
        options,
    )
end

if get(ENV, "OPTPROG_PRECOMPILE", "") != "no" && ccall(:jl_generating_output, Cint, ()) == 1
    let network = Flux.Chain(
        Flux.Parallel(+, Flux.Dense(3 => 4), Flux.Dense(2 => 4)),
        Flux.Dense(4 => 1, tanh),
    )
        labels = CrossEntropy{Float32}([0, 1], 10, 0.1, Float32[])
        train_once(Float32, WithFlux(UnrolledDescent(2, 0.5)), labels, 10)
        train_once(Float32, WithFlux(TermSum(quadratic_rows = 2)), labels, 10)
        train_once(
            Float64,
            FluxProgram(network; solver = "newton", ridge = 1),
            SquaredError{Float64}(ones(2, 2), Float64[]),
            2,
        )
    end
end
