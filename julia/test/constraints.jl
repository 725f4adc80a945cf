# Constraints from Julia alone. The Python tests compare them with SciPy.

@testset "a basis follows its columns" begin
    rng, basis, n = Xoshiro(5), OptProg.Basis(), 11
    A = randn(rng, n, 6)
    padded(a) = [a; zeros(OptProg.padded(Float64, n) - n)]
    for a in map(padded, eachcol(A))
        push!(basis, a, OptProg.remainder!(a, basis))
    end
    deleteat!(basis, 2)
    A, weights = A[:, [1; 3:6]], Float64[]
    left = OptProg.remainder!(padded(A * (1:5)), basis)
    @test OptProg.is_dependent!(weights, basis, left) && weights ≈ 1:5
    other = randn(rng, n)
    @test OptProg.remainder!(padded(other), basis) ≈ norm(other - A * (A \ other))
end

@testset "a sample's own bounds, with barrier $barrier" for barrier in (0.01, 0)
    rng, A = Xoshiro(6), [1.0 1 1; 1 0 0; 0 1 -1]
    program = Constrained(TermSum(), A; varying = Bool[0 0 0; 0 0 0; 0 1 0], barrier)
    prepared = OptProg.prepare(program, draw(rng, program, 11, 3, 4))
    lower, coefficients = randn(rng, 3, 9), 1 .+ rand(rng, 1, 9)
    rows = (x = randn(rng, 4, 9), lower, upper = lower .+ [0, 0.5, 2], coefficients)
    solution = solve(prepared, rows; tol = 1.0e-10)
    values = A * solution.y .+ [0, 0, 1] .* (coefficients .- 1) .* solution.y[2:2, :]
    @test all(converged(solution)) && all(lower .- 1.0e-14 .<= values .<= rows.upper .+ 1.0e-14)
    @test size(multipliers(program, solution)) == (3, 9)

    dY = randn(rng, 3, 9)
    _, d_rows, failed = OptProg.pullback(prepared, rows, solution, dY)
    direction = map(array -> randn(rng, size(array)), rows)
    direction.upper[1, :] = direction.lower[1, :]
    function loss(t)
        moved = map((array, change) -> array + t * change, rows, direction)
        return dot(dY, solve(prepared, moved; tol = 1.0e-12).y)
    end
    slope = sum(name -> dot(d_rows[name], direction[name]), keys(rows))
    @test !any(failed)
    @test slope ≈ (loss(1.0e-6) - loss(-1.0e-6)) / 2.0e-6 rtol = 1.0e-5
end

@testset "a region may be a point or empty, with barrier $barrier" for barrier in (0.01, 0)
    rng, A = Xoshiro(7), [1.0 1; 1 0; 0 1]
    program = Constrained(LogSumExp(), A; barrier)
    prepared = OptProg.prepare(program, draw(rng, program, 5, 2, 1))
    totals = [0.0 -1.0]
    rows = (x = ones(1, 2), lower = [totals; zeros(2, 2)], upper = [totals; fill(Inf, 2, 2)])
    solution = solve(prepared, rows)
    @test solution.status == [OptProg.CONVERGED, OptProg.INFEASIBLE]
    @test iszero(solution.y[:, 1]) && all(isnan, solution.y[:, 2])
    proof = multipliers(program, solution)[:, 2]
    @test !iszero(proof) && norm(A' * proof) < 1.0e-14
    @test_throws "a column for each of 2 samples" solve(prepared, (; rows.x, lower = zeros(3, 1)))
    @test_throws "3 entries for each sample" solve(prepared, (; rows.x, lower = zeros(2, 2)))
end

@testset "products of outputs, with barrier $barrier" for barrier in (0.01, 0)
    rng = Xoshiro(7)
    # y₃ + c y₁ y₂ is fixed, and y₁² + y₃² is capped.
    A, varying = [0 0 1.0 1 0 0; 0 0 0 0 1 1], Bool[0 0 0 1 0 0; 0 0 0 0 0 0]
    program = Constrained(TermSum(), A; varying, barrier, products = [(1, 2), (1, 1), (3, 3)])
    prepared = OptProg.prepare(program, draw(rng, program, 11, 3, 4))
    total, cap, coefficients = randn(rng, 1, 9), fill(0.2, 1, 9), 1 .+ rand(rng, 1, 9)
    x = randn(rng, 4, 9)
    samples = (; x, lower = [total; fill(-Inf, 1, 9)], upper = [total; cap], coefficients)
    solution = solve(prepared, samples; tol = 1.0e-10)
    y₁, y₂, y₃ = eachrow(solution.y)
    @test all(converged(solution)) && all(isinf, solution.error_bound)
    @test y₃ + vec(coefficients) .* y₁ .* y₂ ≈ vec(total) rtol = 1.0e-14
    @test 0.19 < maximum(y₁.^2 + y₃.^2) <= 0.2

    dY = randn(rng, 3, 9)
    _, gradients, failed = OptProg.pullback(prepared, samples, solution, dY)
    direction = map(array -> randn(rng, size(array)), samples)
    direction.upper[1, :] = direction.lower[1, :]
    function loss(t)
        moved = map((array, change) -> array + t * change, samples, direction)
        return dot(dY, solve(prepared, moved; tol = 1.0e-12, y0 = solution).y)
    end
    slope = sum(name -> dot(gradients[name], direction[name]), keys(samples))
    @test !any(failed)
    @test slope ≈ (loss(1.0e-6) - loss(-1.0e-6)) / 2.0e-6 rtol = 1.0e-5
end

@testset "the resting slack minimises a barrier on a parabola" begin
    for (s, slope, curvature) in [(1.0, 2.0, 3.0), (1.0e-4, 5.0, 1.0), (2.0, -1.0e9, 1.0)]
        resting = OptProg.resting_slack(s, slope, curvature, 0.01)
        @test resting > 0
        @test slope + curvature * (s - resting) ≈ -0.01 / resting rtol = 1.0e-9
    end
end

@testset "simple bounds give what the interior point gives, in $T" for T in (Float32, Float64)
    # A last row without bounds leaves the region as it is, but takes it off the fast path.
    rng, A = Xoshiro(8), [1.0 0 0; 0 -2 0; 0 0 1; 3 0 0; 1 1 1]
    params, x, dY = draw(rng, TermSum(), 11, 3, 4), randn(rng, T, 4, 60), randn(rng, T, 3, 60)
    lower = [randn(rng, 3, 60); fill(-Inf, 2, 60)]
    widths = [rand(rng, [0, 1.0e-7, 0.1, 2, 2, Inf, Inf, Inf], 3, 60); fill(Inf, 2, 60)]
    upper = replace(lower + widths, NaN => Inf)
    upper[4, :] = 3 * lower[1, :] + rand(rng, [-1, 1, 1, 1, 1, Inf], 60)
    boxed, general = map((1:4, 1:5)) do rows
        program = Constrained(TermSum(), A[rows, :])
        prepared = OptProg.prepare(program, params, T)
        samples = (; x, lower = lower[rows, :], upper = upper[rows, :])
        solution = solve(prepared, samples)
        shared, own, _ = OptProg.pullback(prepared, samples, solution, dY)
        (; solution, λ = multipliers(program, solution)[1:4, :], shared, own)
    end
    solved = converged(general.solution)
    @test boxed.solution.status == general.solution.status && 40 < count(solved) < 60
    distances = map(norm, eachcol(boxed.solution.y - general.solution.y))
    @test all((distances .<= boxed.solution.error_bound + general.solution.error_bound)[solved])
    @test boxed.solution.iterations != general.solution.iterations
    rtol = 30 * OptProg.default_tolerance(T)
    @test isapprox(boxed.λ[:, solved], general.λ[:, solved]; rtol)
    @test isapprox(boxed.shared[:A], general.shared[:A]; rtol)
    @test isapprox(boxed.own[:lower], general.own[:lower][1:4, :]; rtol)
end

@testset "training under simple bounds has the interior point's gradients" begin
    rng, A, T = Xoshiro(9), [1.0 0 0; 0 1 0; 1 1 1], Float64
    params = OptProg.as_params(T, draw(rng, TermSum(), 11, 3, 4))
    X, loss = randn(rng, 4, 32), OptProg.SquaredError{T}(randn(rng, 3, 32), T[])
    lower, upper = [0, -0.5, -Inf], [Inf, 0.5, Inf]
    boxed, general = map((1:2, 1:3)) do rows
        program = Constrained(TermSum(), A[rows, :]; lower = lower[rows], upper = upper[rows])
        averages() = OptProg.Params{T}(name => zero(array) for (name, array) in params)
        state = OptProg.LayerState{T}(params, averages(), averages(), zeros(0, 0), ones(4))
        learners = OptProg.chain([program], [state], X, loss, 32, OptProg.Stopping{T}(1.0e-7, 200))
        OptProg.with_pool(1) do pool
            OptProg.find_gradients!(learners, 1:32, pool)
            @test @allocated(OptProg.find_gradients!(learners, 1:32, pool)) == 0
        end
        learners[1].layer
    end
    @test all(solver -> solver.was_fast, boxed.solvers)
    @test boxed.V ≈ general.V rtol = 1.0e-5
    @test OptProg.collect_gradient!(boxed, :A) ≈
        OptProg.collect_gradient!(general, :A) rtol = 1.0e-5
end
