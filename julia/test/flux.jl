# Needs the real Flux. `runtests.jl` skips this file where Flux is not installed.
module FluxTests

using Flux
using LinearAlgebra
using OptProg
using OptProg:
    CoordinateCycling,
    DenseLayer,
    FluxProgram,
    LogSumExp,
    ProgramLayer,
    Stack,
    TermSum,
    UnrolledDescent,
    WithFlux,
    backward,
    converged,
    flux_params,
    layer_params,
    solve
using Random
using Test

const INPUTS, OUTPUTS, TERMS, ROWS = 3, 2, 6, 5

relative(a, b) = norm(a - b) / max(norm(a), norm(b), 1.0e-12)

function problem(program, seed = 0)
    rng = Xoshiro(seed)
    params = layer_params(f64(ProgramLayer(program, INPUTS => OUTPUTS; terms = TERMS, rng)))
    params = map(array -> array .+ 0.1 .* rand(rng, size(array)...), params)
    return params, randn(rng, INPUTS, ROWS), randn(rng, OUTPUTS, ROWS)
end

"Central differences of `loss()` in each entry of `array`."
function differences(loss, array; h = 1.0e-5)
    return map(CartesianIndices(array)) do index
        original = array[index]
        array[index] = original + h
        above = loss()
        array[index] = original - h
        below = loss()
        array[index] = original
        (above - below) / 2h
    end
end

function check_differences(program, params, X, dY)
    grads, dX = backward(program, params, X, solve(program, params, X; tol = 1.0e-12), dY)
    loss() = dot(dY, solve(program, params, X; tol = 1.0e-12).y)
    @test relative(dX, differences(loss, X)) < 1.0e-6
    for name in keys(params)
        @test relative(grads[name], differences(loss, params[name])) < 1.0e-6
    end
    return nothing
end

"An energy written as a formula of its parameters, which shares nothing with the kernels."
struct Formula{F, P}
    f::F
    θ::P
end
(formula::Formula)(x, y) = formula.f(formula.θ, x, y)

q(h) = h < 0 ? exp(h) : h^2 / 2 + h + 1
q_sum(θ, x, y) = sum(θ.p .* q.(θ.A * y .+ θ.B * x .+ θ.b); dims = 1) .+
    sum((θ.C * y .- θ.d).^2; dims = 1) ./ 2
log_sum_exp(θ, x, y) = log.(sum(exp.(2 .* (θ.A * y .+ θ.B * x .+ θ.b)); dims = 1)) ./ 2
network(θ, x, y) = sum(θ.w ./ (1 .+ exp.(.-(θ.A * y .+ θ.B * x .+ θ.b))); dims = 1)

function report(label, errors)
    println("  ", label, ": worst relative error ", round(maximum(errors); sigdigits = 2))
    return maximum(errors)
end

@testset "Flux" verbose = true begin
    @testset "native gradients match Zygote's of the formula" begin
        for (program, formula) in (
                (TermSum(quadratic_rows = 2), q_sum),
                (LogSumExp(sharpness = 2.0), log_sum_exp),
            )
            params, X, dY = problem(program)
            solution = solve(program, params, X; tol = 1.0e-13)
            grads, dX = backward(program, params, X, solution, dY)

            plain = FluxProgram(
                Formula(formula, params);
                solver = "newton",
                ridge = 1,
                convexity = 1,
            )
            arrays = flux_params(plain, INPUTS, OUTPUTS, 0)
            reference = solve(plain, arrays, X; tol = 1.0e-13)
            expected, expected_dX = backward(plain, arrays, X, reference, dY)
            @test reference.y ≈ solution.y
            @test reference.objective ≈ solution.objective
            errors = [
                relative(grads[name], expected[Symbol("model.θ.", name)])
                for name in keys(params)
            ]
            @test report(formula, [errors; relative(dX, expected_dX)]) < 1.0e-10
        end
    end

    @testset "descent matches Zygote over Zygote, through the steps" begin
        params, X, dY = problem(UnrolledDescent(4, 0.5))
        function unrolled(θ, x)
            y = zeros(OUTPUTS, ROWS)
            for _ in 1:4
                y = y - 0.5 * (Flux.Zygote.gradient(v -> sum(network(θ, x, v)), y)[1] + 1.0e-4 * y)
            end
            return y
        end
        expected, expected_dX = Flux.gradient((θ, x) -> dot(dY, unrolled(θ, x)), params, X)
        native = solve(UnrolledDescent(4, 0.5), params, X)
        for program in (UnrolledDescent(4, 0.5), WithFlux(UnrolledDescent(4, 0.5)))
            solution = solve(program, params, X)
            @test solution.y ≈ unrolled(params, X)
            @test solution.objective ≈ native.objective
            @test solution.states ≈ native.states
            grads, dX = backward(program, params, X, solution, dY)
            errors = [relative(grads[name], expected[name]) for name in keys(params)]
            @test report(nameof(typeof(program)), [errors; relative(dX, expected_dX)]) < 1.0e-10
        end
    end

    @testset "$(nameof(typeof(program))) is a layer" for program in (
            TermSum(),
            TermSum(quadratic_rows = 2, hidden = 1),
            LogSumExp(),
            WithFlux(TermSum(quadratic_rows = 2, hidden = 1)),
            UnrolledDescent(3, 0.5),
            CoordinateCycling(cycles = 2),
            DenseLayer("tanh"),
        )
        _, X, dY = problem(program)
        rng = Xoshiro(1)
        layer = ProgramLayer(program, 4 => OUTPUTS; terms = TERMS, rng, tol = 1.0e-12)
        chain = f64(Chain(Dense(randn(rng, 4, INPUTS), true, tanh), layer))
        grads = only(Flux.gradient(model -> dot(dY, model(X)), chain)).layers
        loss() = dot(dY, chain(X))
        @test relative(grads[1].weight, differences(loss, chain[1].weight)) < 1.0e-5
        for group in (:free, :logs), (name, array) in pairs(getfield(chain[2], group))
            @test relative(grads[2][group][name], differences(loss, array)) < 1.0e-5
        end
    end

    @testset "WithFlux refuses what it cannot solve" begin
        params, X, _ = problem(TermSum())
        @test_throws ArgumentError solve(WithFlux(CoordinateCycling(cycles = 2)), params, X)
        @test_throws ArgumentError solve(WithFlux(TermSum(quadratic_rows = 2)), params, X)
        @test_throws DimensionMismatch solve(WithFlux(TermSum()), params, X[1:2, :])
        @test_throws DimensionMismatch solve(WithFlux(TermSum()), (; params..., b = [0.0]), X)
    end

    @testset "a layer trains with Flux's optimisers" begin
        X, labels = Float32[0 0 1 1; 0 1 0 1], Flux.onehotbatch([0, 1, 1, 0], 0:1)
        model = ProgramLayer(TermSum(quadratic_rows = 2), 2 => 2; terms = 16, rng = Xoshiro(0))
        state = Flux.setup(Adam(0.05), model)
        for _ in 1:200
            Flux.update!(
                state,
                model,
                only(Flux.gradient(m -> Flux.logitcrossentropy(m(X), labels), model)),
            )
        end
        @test Flux.onecold(model(X)) == Flux.onecold(labels)
        @test all(>(0), layer_params(model).p)
        @test model(X[:, 2]) ≈ model(X)[:, 2] atol = 2.0e-3
        @test model(Float64.(X)) isa Matrix{Float32}

        fresh = ProgramLayer(model.program, 2 => 2; terms = 16)
        @test Flux.loadmodel!(fresh, Flux.state(model))(X) == model(X)
    end

    @testset "a stack becomes a chain" begin
        stack, rng = Stack([LogSumExp(), DenseLayer()]), Xoshiro(0)
        params = (first(problem(LogSumExp())), (B = randn(rng, 3, OUTPUTS), b = ones(3)))
        X = randn(rng, INPUTS, ROWS)
        @test ProgramLayer(stack, params)(X) ≈ solve(stack, params, X).y
    end

    source = "Chain(Parallel(+, Dense(n_inputs => 4), Dense(n_outputs => 4; bias = false)), sigmoid, Dense(4 => 1; bias = false))"

    @testset "FluxProgram with $solver matches central differences" for solver in (
            "descent",
            "newton",
        )
        program = FluxProgram(source; solver, steps = 3, ridge = 0.5)
        params, X, dY = problem(program)
        check_differences(program, params, X, dY)

        # Every sigmoid is then at exactly zero, where dual numbers have to break ties.
        fresh = NamedTuple(flux_params(program, INPUTS, OUTPUTS, 0))
        check_differences(program, fresh, zero(X), dY)
    end

    @testset "a row that is not finite spoils no other, with $solver" for solver in (
            "descent",
            "newton",
        )
        program = FluxProgram(source; solver, steps = 3, ridge = 0.5)
        params, X, dY = problem(program)
        X[1, 2], good = NaN, [1, 3, 4, 5]
        solution, alone = solve(program, params, X), solve(program, params, X[:, good])
        @test findall(converged(solution)) == good
        @test solution.y[:, good] ≈ alone.y
        grads, _ = @test_logs (:warn,) backward(program, params, X, solution, dY)
        @test all(map(≈, grads, first(backward(program, params, X[:, good], alone, dY[:, good]))))
    end

    @testset "Newton on a double well" begin
        well(x, y) = sum((y.^2 .- 1).^2 .- x .* y; dims = 1)
        program, params, X = FluxProgram(well; solver = "newton"),
            (sizes = zeros(0, 1, 1),),
            [0.0 0.5 -0.5]
        solution = solve(program, params, X)
        # The first sample starts on the maximum, and the others where the Hessian is negative.
        @test all(converged(solution)) && all(isinf, solution.error_bound)
        @test abs(solution.y[1]) ≈ 1 && solution.y[2] > 1 && solution.y[3] < -1
        @test 4 .* solution.y .* (solution.y.^2 .- 1) ≈ X atol = 1.0e-8
        @test solve(program, params, X; y0 = solution).iterations == [0, 0, 0]
        @test last(backward(program, params, X, solution, ones(1, 3))) ≈
            1 ./ (12 .* solution.y.^2 .- 4)

        early = solve(program, params, X; max_iter = 0)
        @test all(==(OptProg.MAX_ITER), early.status)
        @test_logs (:warn,) backward(program, params, X, early, ones(1, 3))
        @test !any(converged(solve(FluxProgram((x, y) -> y; solver = "newton"), params, X)))
    end

    @testset "a stated convexity gives a true bound" begin
        program = FluxProgram(
            (x, y) -> exp.(y) .- x .* y;
            solver = "newton",
            ridge = 2,
            convexity = 2,
        )
        params, X = (sizes = zeros(0, 1, 1),), [3.0 30.0 -5.0]
        exact, rough = solve(program, params, X; tol = 1.0e-12),
            solve(program, params, X; tol = 0.1)
        @test all(abs.(vec(rough.y - exact.y)) .<= rough.error_bound .+ 1.0e-12)
        @test all(rough.error_bound .<= 0.1)
    end

    @testset "source" begin
        program = FluxProgram(source)
        Random.seed!(1)
        expected = rand()
        Random.seed!(1)
        @test flux_params(program, 2, 2, 5) ==
            flux_params(program, 2, 2, 5) !=
            flux_params(program, 2, 2, 6)
        @test rand() == expected
        for wrong in ("", "Chain(", "Missing_layer()", "Dense(n_inputs => 1)", "(x, y) -> y")
            @test_throws ArgumentError flux_params(FluxProgram(wrong), 2, 2, 0)
        end
        @test_throws DimensionMismatch solve(program, flux_params(program, 2, 2, 0), ones(3, 1))
    end
end

@testset "Zygote differentiates solve_qp" begin
    P, A, q = Float32[2 0; 0 1], [1.0 1.0], Float32[-1 -4; -1 -2]
    dq, dupper = Flux.gradient((q, upper) -> sum(solve_qp(P, q, A, -Inf, upper).y[1, :]), q, 2.0)
    @test dq isa Matrix{Float32} && dq ≈ [-1 / 2 -1 / 3; 0 1 / 3] && dupper ≈ 1 / 3
    @test only(Flux.gradient(q -> sum(solve_qp(P, q, A, 0, 2; smoothing = 0.1).y), q))[2, 2] < 0
end

end
