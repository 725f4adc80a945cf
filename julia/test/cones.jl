# The cones' blocks and the factors of the interior-point method, against their formulas.

"A program with three inequalities, second-order cones of sizes 2 and 5, and two exponential cones."
function conic_example(rng::AbstractRNG, new_factor)
    n, m = 6, 16
    A = randn(rng, n, m) .* (rand(rng, n, m) .< 0.6)
    P = Matrix(Diagonal(rand(rng, n)))
    sparse(matrix) = OptProg.sparse_rows(matrix, matrix .!= 0)
    stated = OptProg.SparseProgram(sparse(P), randn(rng, n), sparse(A), randn(rng, m), fill(Inf, m))
    sides = OptProg.list_sides!(OptProg.Side[], stated.lower, stated.upper, 13)
    program = OptProg.ConicProgram(stated.P, stated.A, sides, OptProg.ConeSizes([2, 5], 2))
    method = OptProg.Embedding(new_factor, program)
    OptProg.load_matrices!(program, stated, ones(n))
    OptProg.load_vectors!(OptProg.load_rows!(method.kkt).program, stated)
    return OptProg.start!(method)
end

as_matrix(G) = [
    OptProg.multiply_row(G, i, Float64.(1:size(G, 1) .== j))
    for i in axes(G, 2), j in axes(G, 1)
]

sparse_factor(P, E) = OptProg.SparseFactor(; analysis = OptProg.SparseAnalysis(P, E.G))

@testset "the frames solve the KKT equations, by $new_factor" for new_factor in (
        OptProg.NormalFactor,
        sparse_factor,
    )
    rng = Xoshiro(1)
    method = conic_example(rng, new_factor)
    (; program, kkt) = method
    (; s, z) = method.point
    @test OptProg.step!(method) && OptProg.step!(method)
    OptProg.each_block(block -> OptProg.scale!(kkt.r, block, s, z), program)
    @test OptProg.factorise!(kkt)
    P, G = program.curvature * as_matrix(program.P.G), as_matrix(program.G.G)
    Δs, Δz = zero(s), zero(z)
    function solve_for(f, g)
        OptProg.to_frame!(OptProg.set_forces!(kkt, 1.0, f).g, kkt, g)
        OptProg.solve_kkt!(kkt, 1.0e-13)
        OptProg.from_frame!(Δs, Δz, kkt, kkt.ν)
        return kkt.x[1:6]
    end
    f, g = randn(rng, 6), randn(rng, 16)
    x = solve_for(f, g)
    @test P * x + G' * Δz ≈ f
    @test G * x + Δs ≈ g
    # The scaling takes the multipliers to the slacks.
    @test norm(solve_for(G' * z, -s)) < 1.0e-8
    @test Δz ≈ z
end

@testset "a projection is complementary, and its frames are its derivative" begin
    rng = Xoshiro(2)
    (; program, kkt) = conic_example(rng, OptProg.NormalFactor)
    function parts(v)
        s, z = zero(v), zero(v)
        OptProg.each_block(block -> OptProg.project!(s, z, kkt.r, block, v), program)
        return s, z
    end
    is_in(s) = s[2] >= 0 && OptProg.is_inside(Tuple(s) .+ 1.0e-9 .* OptProg.EXPONENTIAL_CENTRE)
    @test all(1:2000) do trial
        v, change = randn(rng, 16) .* exp.((trial % 3) * randn(rng, 16)), randn(rng, 16)
        expected = (parts(v + 1.0e-7 * change)[2] - parts(v - 1.0e-7 * change)[2]) / 2.0e-7
        s, z = parts(v)
        Δs, Δz = zero(v), zero(v)
        ν = -OptProg.to_frame!(kkt.g, kkt, change) ./ (1 .+ kkt.r)
        OptProg.from_frame!(Δs, Δz, kkt, ν)
        s - z ≈ v &&
            abs(dot(s, z)) <= 1.0e-12 * dot(v, v) &&
            norm(s[7:10]) <= s[6] * (1 + 1.0e-12) &&
            is_in(s[11:13]) &&
            is_in(OptProg.as_primal(Tuple(z[11:13]))) &&
            isapprox(Δz, expected; atol = 1.0e-4)
    end
end

@testset "the exponential cone's barrier" begin
    s, u, v = (-0.4, 0.7, 1.9), (0.3, -0.2, 0.5), (-0.6, 0.1, 0.4)
    barrier = OptProg.ExponentialBarrier(s)
    along(f, direction) = (f(s .+ 1.0e-4 .* direction) - f(s .- 1.0e-4 .* direction)) / 2.0e-4
    gradient(at) = -collect(OptProg.central_multiplier(OptProg.ExponentialBarrier(at)))
    value(at) = -log(at[2] * log(at[3] / at[2]) - at[1]) - log(at[2]) - log(at[3])
    bent(at) = (gradient(at .+ 1.0e-4 .* v) - gradient(at .- 1.0e-4 .* v)) / 2.0e-4
    @test dot(gradient(s), collect(u)) ≈ along(value, u) rtol = 1.0e-6
    @test collect(first(OptProg.solve_hessian(barrier, Tuple(bent(s))))) ≈ collect(v) rtol = 1.0e-6
    @test collect(OptProg.third_derivative(barrier, u, v)) ≈ along(bent, u) rtol = 1.0e-5
    @test collect(OptProg.central_slack(OptProg.central_multiplier(barrier))) ≈
        collect(s) rtol = 1.0e-6
    @test -gradient(OptProg.EXPONENTIAL_CENTRE) ≈ collect(OptProg.EXPONENTIAL_CENTRE)
end

@testset "the route follows the pattern" begin
    function route(P, A)
        batch = OptProg.quadratic_batch(P, ones(size(P, 1)), A, 0, 1, 0)
        solver = first(batch.solvers)
        return solver isa OptProg.ConicSolver ? typeof(solver.method.kkt.factor) : :dense
    end
    identity(n) = Matrix(1.0I, n, n)
    steps(n) = diff(identity(n); dims = 1)
    @test route(zeros(30, 30), steps(30)) == :dense
    @test route(zeros(100, 100), ones(100, 100)) == :dense
    @test route(identity(300), [ones(1, 300); identity(300)]) == :dense
    @test route(zeros(100, 100), steps(100)) == OptProg.SparseFactor
    @test route(identity(300), steps(300)) == OptProg.SparseFactor
end
