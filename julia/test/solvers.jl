# The ways that save work, each against the plain way.

function term_sum_params(rng, T, m::Int, n::Int, inputs::Int, spread::Real)
    normal(scale, shape...) = T.(scale * randn(rng, shape...))
    A, B, C = normal(spread, m, n), normal(0.5, m, inputs), normal(spread, 20, n)
    return (; A, B, b = normal(1, m), p = rand(rng, T, m), C, d = normal(1, 20))
end

"The gradient of the q-sum, from its formula."
function term_sum_gradient((; A, B, b, p, C, d), X, Y)
    h = A * Y + B * X .+ b
    return A' * (p .* (exp.(min.(h, 0)) + max.(h, 0))) + C' * (C * Y .- d) + Y
end

# Few steps leave rows for Newton's method to finish, and a large spread leaves it every row.
@testset "$n variables without a Hessian, spread $spread" for n in (4, 20, 40, 140), spread in (
        0.1,
        1,
        3,
    )
    rng = Xoshiro(n)
    params, X = term_sum_params(rng, Float64, 75, n, 5, spread), randn(rng, 5, 45)
    auto, plain = TermSum(quadratic_rows = 20),
        TermSum(quadratic_rows = 20, linear_solver = "cholesky")
    for max_iter in (0, 4, 200)
        found = solve(auto, params, X; tol = 1.0e-9, max_iter)
        sizes = map(norm, eachcol(term_sum_gradient(params, X, found.y)))
        @test found.error_bound ≈ sizes atol = 1.0e-10 rtol = 1.0e-9
        @test all(<=(max_iter), found.iterations)
        @test converged(found) == (found.error_bound .<= 1.0e-9)
        alone = solve(auto, params, X[:, 44:44]; tol = 1.0e-9, max_iter)
        @test alone.y == found.y[:, 44:44]
    end
    found, exact = solve(auto, params, X; tol = 1.0e-9), solve(plain, params, X; tol = 1.0e-11)
    @test all(converged(found))
    @test found.objective ≈ exact.objective rtol = 1.0e-12
    dY = randn(rng, n, 45) .* (1:45 .!= 7)'
    (grads, dX), (expected, expected_dX) = backward(auto, params, X, found, dY),
        backward(plain, params, X, exact, dY)
    @test all(map(≈, grads, expected)) && dX ≈ expected_dX

    X[1, 3] = NaN
    spoilt = solve(auto, params, X; tol = 1.0e-9)
    @test spoilt.status[3] == OptProg.NON_FINITE && spoilt.y[:, 4:end] == found.y[:, 4:end]
end

@testset "one row of a large program has a gradient" begin
    rng, program = Xoshiro(7), TermSum(quadratic_rows = 20)
    params, X = term_sum_params(rng, Float64, 300, 200, 5, 0.1), randn(rng, 5, 1)
    dY = randn(rng, 200, 1)
    dX = last(backward(program, params, X, solve(program, params, X; tol = 1.0e-11), dY))
    loss(t) = dot(dY, solve(program, params, X .+ t; tol = 1.0e-11).y)
    @test sum(dX) ≈ (loss(1.0e-5) - loss(-1.0e-5)) / 2.0e-5 rtol = 1.0e-5
end

"The state after one epoch, in calls of `seconds`."
function trained(
    program,
    params,
    X,
    targets::Matrix{T};
    seconds = Inf,
    batch_size = 4,
    steps = 0,
) where {T}
    own, rows = OptProg.as_params(T, map(copy, params)), size(targets, 2)
    averages() = OptProg.Params{T}(name => zero(array) for (name, array) in own)
    scales = collect(range(T(0.5), T(1), size(params.B, 2)))
    state = OptProg.LayerState{T}(own, averages(), averages(), zeros(T, 0, 0), scales)
    options = OptProg.TrainingOptions(;
        batch_size,
        tol = 1.0e-9,
        weight_decay = 0.3,
        dropout = 0.1,
        seconds,
    )
    loss, tally = OptProg.SquaredError{T}(targets, T[]), OptProg.Tally(; steps)
    rates = [0.01 - 0.01 * batch / cld(rows, batch_size) for batch in 1:cld(rows, batch_size)]
    while tally.batches < length(rates)
        @assert OptProg.train!(
            OptProg.Program[program],
            [state],
            X,
            loss,
            collect(1:rows),
            rates,
            tally,
            options,
        )
    end
    return state
end

@testset "training takes the same gradient from rows together" begin
    rng = Xoshiro(5)
    params, X, Y = term_sum_params(rng, Float64, 75, 40, 5, 0.1),
        randn(rng, 5, 50),
        randn(rng, 40, 50)
    found, exact = (
        trained(TermSum(; quadratic_rows = 20, linear_solver), params, X, Y; batch_size = 50).first
        for linear_solver in ("auto", "cholesky")
    )
    @test all(name -> isapprox(found[name], exact[name]; rtol = 2.0e-3), keys(exact))
end

# In the first steps the bias correction changes ε quickly, so its mean is less exact.
@testset "lazy Adam follows the plain one from step $steps" for (steps, rtol) in (
        0 => 1.0e-3,
        10_000 => 1.0e-6,
    )
    rng, program = Xoshiro(6), TermSum(quadratic_rows = 20)
    params = term_sum_params(rng, Float64, 11, 2, 4100, 0.3)
    X, Y = randn(rng, 4100, 600) .* (rand(rng, 4100, 600) .< 0.004), randn(rng, 2, 600)
    @test OptProg.is_thin(compressed(X), 4)
    lazy, plain = (trained(program, params, form, Y; steps) for form in (compressed(X), X))
    @test isapprox(lazy.params[:B] - params.B, plain.params[:B] - params.B; rtol)
    @test isapprox(lazy.first[:B], plain.first[:B]; rtol)
    @test isapprox(lazy.second[:B], plain.second[:B]; rtol)
    @test trained(program, params, compressed(X), Y; steps, seconds = 0).params == lazy.params
end
