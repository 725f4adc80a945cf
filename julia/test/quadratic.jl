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
    @test_throws "q contains NaN or infinity in row 2" solve_qp(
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
