# `solve_qp` from Julia alone. The Python tests compare it with SciPy.

@testset "solve_qp, with smoothing $smoothing" for smoothing in (0, 0.05)
    rng = Xoshiro(7)
    root = randn(rng, 4, 4)
    arrays = (
        P = root * root' + I,
        q = 4 * randn(rng, 4, 3),
        A = randn(rng, 5, 4, 3),
        lower = -0.5,
        upper = rand(rng, 5),
    )
    solution, dY = solve_qp(arrays...; smoothing), randn(rng, 4, 3)
    @test all(converged(solution))
    λ = multipliers(solution)
    @test norm(arrays.P * solution.y[:, 2] + arrays.q[:, 2] + arrays.A[:, :, 2]' * λ[:, 2]) < 1.0e-6

    gradients = backward(solve_qp, arrays..., solution, dY; smoothing)
    for (name, array) in pairs(arrays)
        change = array isa Real ? 1.0 : randn(rng, size(array))
        value(t) = dot(dY, solve_qp(merge(arrays, (; name => array + t * change))...; smoothing).y)
        @test dot(gradients[name], change) ≈ (value(1.0e-6) - value(-1.0e-6)) / 2.0e-6 rtol = 1.0e-5
    end
end

@testset "solve_qp names what is wrong" begin
    @test_throws "q contains NaN or infinity in sample 2" solve_qp(
        ones(1, 1),
        [1 NaN],
        ones(1, 1),
        0,
        1,
    )
    @test_throws "P is not positive semi-definite" solve_qp(-ones(1, 1), [1], ones(1, 1), 0, 1)
    @test_throws "upper has the size (2,)" solve_qp(ones(1, 1), [1], ones(1, 1), 0, [1, 2])
    statuses = solve_qp(zeros(1, 1), [1 -1 1], ones(1, 1), [0 0 2], [1 Inf 1]).status
    @test statuses == [OptProg.CONVERGED, OptProg.UNBOUNDED, OptProg.INFEASIBLE]
end

@testset "each of solve_qp's methods, alone and as it is chosen" begin
    # The nearest shares under a cap, in a diagonal metric and in a full one, and the cheapest
    # shares.
    A, lower, upper = [ones(1, 4); I(4)], [1; zeros(4)], [1; fill(0.5, 4)]
    point, full = [0.9, 0.4, 0.1, -0.5], I + ones(4, 4)
    programs = (
        primal_dual = (Matrix(1.0I, 4, 4), -point, [0.5, 0.4, 0.1, 0]),
        reduced = (full, -full * point, [0.5, 0.4, 0.1, 0]),
        crossover = (zeros(4, 4), [3.0, 1, 4, 2], [0, 0.5, 0, 0.5]),
    )
    function loaded(P, q)
        batch = OptProg.quadratic_batch(P, q, A, lower, upper, 0)
        solver = first(batch.solvers)
        OptProg.load_sample!(solver, batch.data, 1, batch.errors, false)
        OptProg.scale_sample!(solver)
        return solver
    end
    methods = (
        primal_dual = s -> OptProg.suits_primal_dual(s.candidate) && OptProg.try_primal_dual!(s),
        reduced = OptProg.try_reduced!,
        crossover = s -> OptProg.solve_by_crossover!(s) == OptProg.CONVERGED,
    )
    for (rank, (name, (P, q, expected))) in enumerate(pairs(programs))
        # A method solves its own program and the easier ones, and declines the harder ones.
        for (place, method) in enumerate(methods)
            solver = loaded(P, q)
            @test method(solver) == (place >= rank)
            place >= rank && @test solver.candidate.y[1:4] .* solver.units ≈ expected
        end
        # Only the crossover finds the centre, and only the reduced one builds its matrix.
        solver = loaded(P, q)
        @test OptProg.is_converged(OptProg.solve_sample!(solver))
        @test solver.candidate.region.changed == (name != :crossover)
        @test solver.reduced.has_matrix == (name == :reduced)
    end
end

@testset "only a linear program of many variables takes interior-point steps" begin
    for n in (4, 20)
        costs = Float64.(n:-1:1)
        batch = OptProg.quadratic_batch(zeros(n, n), costs, [ones(1, n); I(n)], [1; zeros(n)], 1, 0)
        @test OptProg.solve(batch).y[:] ≈ (costs .== 1)
        @test (first(batch.solvers).method !== nothing) == (n == 20)
    end
end

@testset "bounds are judged in the type that they have" begin
    A, totals = [1 1 0 0; 0 0 1 1; 1 0 1 0; 0 1 0 1; I(4)], Float32[0.1, 0.9, 0.4, 0.6]
    lower, upper = [totals; zeros(Float32, 4)], [totals; fill(Inf32, 4)]
    program = Constrained(LogSumExp(), A)
    prepared = OptProg.prepare(program, draw(Xoshiro(8), program, 5, 4, 1))
    for T in (Float32, Float64)
        bounds = (lower = reshape(T.(lower), :, 1), upper = reshape(T.(upper), :, 1))
        stated = solve_qp(zeros(4, 4), [1, 0, 0, 0], A, bounds...)
        learned = solve(prepared, (; x = ones(1, 1), bounds...))
        for solution in (stated, learned)
            @test (solution.status == [OptProg.INFEASIBLE]) == (T == Float64)
            T == Float32 && @test A[1:4, :] * solution.y ≈ totals atol = 1.0e-6
        end
    end
end
