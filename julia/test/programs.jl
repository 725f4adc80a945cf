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
    learners = OptProg.chain([program], [state], X, loss, 32, OptProg.Limits{T}(0.01, 200))
    function step!(learners, rows, team)
        OptProg.find_gradients!(learners, rows, team)
        return OptProg.update!(learners[1], team)
    end
    OptProg.with_team(1) do team
        step!(learners, 1:32, team)
        @test @allocated(step!(learners, 33:64, team)) == 0
    end
end
