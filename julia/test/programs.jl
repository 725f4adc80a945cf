# The package from Julia alone. The Python tests compare every program with independent solvers.

function draw(rng, program, m::Int, n::Int, inputs::Int)
    params = (A = randn(rng, m, n), B = randn(rng, m, inputs), b = randn(rng, m))
    program isa UnrolledDescent && return (; params..., w = randn(rng, m))
    program isa CoordinateCycling && return (; params..., Q = randn(rng, m, n * (n - 1) ÷ 2) / 4)
    program isa TermSum && program.quadratic_rows > 0 || return params
    k = program.quadratic_rows
    return (; params..., p = rand(rng, m), C = randn(rng, k, n), d = randn(rng, k))
end

const PROGRAMS = [
    TermSum(quadratic_rows = 3),
    TermSum(activation = "logistic", hidden = 1, linear_solver = "cg"),
    LogSumExp(sharpness = 2),
    UnrolledDescent(steps = 4, step_size = 0.5),
    CoordinateCycling(cycles = 2),
    LinearProgram(),
    QuadraticProgram(),
]

@testset "backward matches central differences: $program" for program in PROGRAMS
    rng = Xoshiro(1)
    params, X = draw(rng, program, 11, 3, 4), randn(rng, 4, 9)
    solution = solve(program, params, X; tol = 1.0e-12)
    @test all(converged(solution))
    dY = randn(rng, size(solution.y))
    grads, dX = backward(program, params, X, solution, dY)
    direction, along = map(array -> randn(rng, size(array)), params), randn(rng, size(X))
    function loss(t)
        moved = map((array, change) -> array + t * change, params, direction)
        return dot(dY, solve(program, moved, X + t * along; tol = 1.0e-12).y)
    end
    slope = sum(map(dot, grads, direction)) + dot(dX, along)
    @test slope ≈ (loss(1.0e-6) - loss(-1.0e-6)) / 2.0e-6 rtol = 1.0e-5
end

@testset "a training step allocates nothing: $program" for program in PROGRAMS
    rng, T = Xoshiro(2), Float32
    params = OptProg.as_params(T, draw(rng, program, 70, 3, 40))
    averages() = OptProg.Params{T}(name => zero(array) for (name, array) in params)
    state = OptProg.LayerState{T}(params, averages(), averages(), zeros(T, 0, 0), ones(T, 40))
    X, outputs = randn(rng, T, 40, 64), 3 - OptProg.hidden(program)
    loss = OptProg.SquaredError{T}(randn(rng, T, outputs, 64), T[])
    learners = OptProg.chain([program], [state], X, loss, 32, OptProg.Stopping{T}(0.01, 200))
    function step!(learners, rows, pool)
        OptProg.find_gradients!(learners, rows, pool)
        return OptProg.update!(learners[1], 1, pool)
    end
    OptProg.with_pool(1) do pool
        step!(learners, 1:32, pool)
        @test @allocated(step!(learners, 33:64, pool)) == 0
    end
end

@testset "a training step keeps its signs, and allocates nothing" begin
    rng, T, program = Xoshiro(2), Float32, TermSum()
    params = OptProg.as_params(T, draw(rng, program, 70, 1, 40))
    averages() = OptProg.Params{T}(name => zero(array) for (name, array) in params)
    terms, inputs = rand(rng, T[-1, 1], 70), rand(rng, T[-1, 0, 1], 40)
    signs = OptProg.SignRule{T}(OptProg.Params{T}(:A => reshape(-terms, :, 1)), terms, inputs)
    moving = params, averages(), averages(), zeros(T, 0, 0), ones(T, 40)
    state = OptProg.LayerState{T}(
        moving...,
        OptProg.ConstraintData(),
        signs,
        OptProg.InputBasis{T}(),
    )
    X, loss = randn(rng, T, 40, 32), OptProg.SquaredError{T}(randn(rng, T, 1, 32), T[])
    learners = OptProg.chain([program], [state], X, loss, 32, OptProg.Stopping{T}(0.01, 200))
    step!(learner, pool) = OptProg.update!(learner, 1, pool)
    OptProg.with_pool(1) do pool
        OptProg.find_gradients!(learners, 1:32, pool)
        step!(learners[1], pool)
        @test @allocated(step!(learners[1], pool)) == 0
    end
    OptProg.write_back!(learners[1])
    @test all(<=(0), params[:A] .* terms)
    @test all(>=(0), params[:B] .* terms .* inputs')
    @test all(!iszero, params[:B][:, iszero.(inputs)])
end

@testset "steps on factored inputs are those on their product, and allocate nothing" begin
    rng, T, program = Xoshiro(3), Float64, TermSum()
    differences = randn(rng, 12, 9) .* (rand(rng, 12, 9) .< 0.3)
    continues = [false; rand(rng, Bool, 8)]
    Q = copy(differences)
    for k in findall(continues)
        Q[:, k] += Q[:, k - 1]
    end
    entries = randn(rng, 9, 32) .* (rand(rng, 9, 32) .< 0.4)
    sparse(X) = OptProg.sparse_rows(X, X .!= 0)
    start, loss = draw(rng, program, 70, 1, 12), OptProg.SquaredError{T}(randn(rng, 1, 32), T[])
    signs = OptProg.SignRule{T}(
        OptProg.Params{T}(),
        rand(rng, T[-1, 1], 70),
        rand(rng, T[0, 1], 12),
    )
    function step!(learners, rows, pool)
        OptProg.find_gradients!(learners, rows, pool)
        return OptProg.update!(learners[1], 1, pool)
    end
    function trained(X, basis)
        params = OptProg.as_params(T, deepcopy(start))
        averages() = OptProg.Params{T}(name => zero(array) for (name, array) in params)
        moving = params, averages(), averages(), zeros(T, 0, 0), collect(0.1:0.1:1.2)
        state = OptProg.LayerState{T}(moving..., OptProg.ConstraintData(), signs, basis)
        learners = OptProg.chain([program], [state], X, loss, 16, OptProg.Stopping{T}(1.0e-12, 200))
        learners[1].step = OptProg.AdamStep{T}(0.01, 1; decay = 0.5)
        OptProg.with_pool(1) do pool
            foreach(rows -> step!(learners, rows, pool), (1:16, 17:32))
            @test @allocated(step!(learners, 1:16, pool)) == 0
        end
        OptProg.write_back!(learners[1])
        return params[:B]
    end
    plain = trained(Q * entries, OptProg.InputBasis{T}())
    @test plain ≉ start.B
    @test trained(sparse(entries), OptProg.InputBasis{T}(sparse(differences), continues)) ≈ plain
end

@testset "the slope of a loss matches central differences: $name" for (name, loss) in let
        targets, none = [0.0 0.3 2.5; 1.5 0.0 0.7], Float64[]
        tweedie(targets, power) = OptProg.Tweedie(targets, none, [0.4, 1.0], fill(power, 2))
        [
            "absolute error" => OptProg.AbsoluteError(targets, none),
            "pinball" => OptProg.Pinball(targets, none, [0.1, 0.8]),
            "Poisson" => tweedie(targets, 1.0),
            "Tweedie" => tweedie(targets, 1.5),
            "gamma" => tweedie(targets .+ 0.1, 2.0),
            "inverse Gaussian" => tweedie(targets .+ 0.1, 3.0),
        ]
    end
    Y, step = randn(Xoshiro(5), 2, 3), 1.0e-6 * randn(Xoshiro(6), 2, 3)
    value(Y) = first(OptProg.mean_loss(loss, Y))
    slope = dot(last(OptProg.mean_loss(loss, Y)), step)
    @test slope ≈ (value(Y + step) - value(Y - step)) / 2 rtol = 1.0e-6
end

@testset "sample data: $program" for program in PROGRAMS
    rng = Xoshiro(3)
    each, Z = [draw(rng, program, 11, 3, 1) for _ in 1:40], randn(rng, 11, 40)
    # All rows share the first one's parameters, but for `A` and `b`.
    shared = Base.structdiff(each[1], NamedTuple{(:A, :B, :b)})
    rows = (z = Z, A = stack(p.A for p in each), b = stack(p.b for p in each))
    prepared = OptProg.prepare(program, shared)
    solution = solve(prepared, rows; tol = 1.0e-12)
    dY = randn(rng, size(solution.y))
    d_shared, d_rows, failed = OptProg.pullback(prepared, rows, solution, dY)
    @test !any(failed) && Set(keys(d_shared)) == Set(keys(shared))
    alone = map(1:40) do row
        params, x = (; shared..., each[row].A, each[row].b, B = Z[:, row:row]), ones(1, 1)
        found = solve(program, params, x; tol = 1.0e-12)
        (; found.y, first(backward(program, params, x, found, dY[:, row:row]))...)
    end
    @test solution.y == stack(vec(row.y) for row in alone)
    @test d_rows[:A] == stack(row.A for row in alone)
    @test d_rows[:z] == d_rows[:b] == stack(row.b for row in alone)
    @test all(name -> d_shared[name] ≈ sum(row -> row[name], alone), keys(shared))
end

@testset "what was prepared leaves no trace: $program" for program in PROGRAMS
    rng = Xoshiro(4)
    prepared = OptProg.prepare(program, draw(rng, program, 70, 3, 40))
    for (count, density) in ((9, 1), (9, 1), (300, 1), (300, 0.1), (2, 1), (0, 1), (9, 1))
        params = draw(rng, program, 70, 3, 40)
        X = randn(rng, 40, count) .* (rand(rng, 40, count) .< density)
        OptProg.reload!(prepared, OptProg.Shared{Float64}(params))
        found, fresh = solve(prepared, (x = X,)), solve(program, params, X)
        dY = randn(rng, size(found.y))
        d_shared, d_rows, _ = OptProg.pullback(prepared, (x = X,), found, dY)
        grads, dX = backward(program, params, X, fresh, dY)
        @test found.states == fresh.states
        @test d_shared == Dict(pairs(grads)) && d_rows[:x] == dX
    end
end

@testset "sample data that does not fit is refused" begin
    prepared, z = OptProg.prepare(TermSum(), (A = ones(4, 2),)), ones(4, 3)
    @test_throws "either x or z" solve(prepared, (; z, x = z))
    @test_throws "B is missing" solve(prepared, (x = z,))
    @test_throws "both shared and sample data" solve(prepared, (; z, A = ones(4, 2, 3)))
    @test_throws "each of 3 samples" solve(prepared, (; z, b = ones(4, 2)))
    @test_throws "keep their names and sizes" OptProg.reload!(
        prepared,
        OptProg.Shared{Float64}((A = z,)),
    )
end
