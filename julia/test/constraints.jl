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
