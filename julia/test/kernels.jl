# Each tuned kernel against its plain formula, at sizes that are no multiple of a register.

using .OptProg: Batch, SparseRows, pad, width

padded_vector(x::Vector) = vec(pad(x))

function compressed(X::Matrix{T}) where {T}
    offsets = [0; cumsum(vec(count(!iszero, X; dims = 1)))]
    indices = Int32[position[1] - 1 for position in findall(!iszero, X)]
    return SparseRows{T}(size(X, 1), offsets, indices, filter(!iszero, X))
end

function gathered(source, rows::Vector{Int}, sparse::Bool; dropout = 0.0)
    batch = OptProg.select!(Batch(source, size(source, 1), length(rows), sparse), rows)
    batch.dropout = dropout
    foreach(slot -> OptProg.gather!(batch, slot), eachindex(rows))
    sparse && OptProg.list_by_feature!(batch)
    return batch
end

function multiplied(B::Matrix{T}, batch) where {T}
    panels = OptProg.pack(B)
    Z = ones(T, length(panels) * OptProg.panel_height(T), length(batch.rows))
    for (index, panel) in enumerate(panels), part in 1:2
        OptProg.multiply_panel!(
            Z,
            panel,
            index,
            batch,
            OptProg.portion(length(batch.rows), 2, part),
        )
    end
    return Z[axes(B, 1), eachindex(batch.rows)]
end

@testset "kernels in $T" for T in (Float32, Float64)
    rng = Xoshiro(0)

    @testset "activations" begin
        sigmoid(h) = 1 / (1 + exp(-h))
        slope(h) = sigmoid(h) * sigmoid(-h)
        formulas = [
            OptProg.Q() => h -> h < 0 ? (exp(h), exp(h), exp(h)) : (h^2 / 2 + h + 1, h + 1, 1),
            OptProg.Exponential() => h -> (exp(h), exp(h), exp(h)),
            OptProg.Logistic() => h -> (log1p(exp(h)), sigmoid(h), slope(h)),
            OptProg.Sigmoid() => h -> (sigmoid(h), slope(h), -slope(h) * tanh(h / 2)),
        ]
        h = T[0; 80; -80; 8 * randn(rng, 10 * width(T) - 3)]
        for (activation, formula) in formulas
            results = [OptProg.activate(activation, h[i]) for i in OptProg.lanes(h)]
            for order in 1:3
                found = [lane.value for result in results for lane in result[order].data]
                exact = [formula(big(x))[order] for x in h]
                floor = activation isa OptProg.Sigmoid && order == 3 ? eps(T) : 0
                @test all(isapprox.(found, exact; rtol = 8 * eps(T), atol = floor))
            end
        end
    end

    @testset "products of $m × $n" for (m, n) in ((1, 1), (7, 3), (65, 10), (131, 23))
        A, y, u = randn(rng, T, m, n), randn(rng, T, n), randn(rng, T, n)
        w, v = rand(rng, T, m), randn(rng, T, m)
        P, pw, pv = pad(A), padded_vector(w), padded_vector(v)
        @test OptProg.affine!(zero(pw), pw, P, y)[1:m] ≈ w + A * y
        @test OptProg.add_transposed!(copy(u), P, pw) ≈ u + A'w
        @test OptProg.add_outer!(copy(P), pv, y)[1:m, :] ≈ A + v * y'
        @test OptProg.subtract_outers!(copy(P), pw, u, pv, y)[1:m, :] ≈ A - w * u' - v * y'
        @test OptProg.sum_lanes(i -> pw[i] * pw[i], pw) ≈ w'w

        H, exact = OptProg.add_gram!(pad(Matrix{T}(I, n, n)), P, pw), I + A' * (w .* A)
        @test tril(H[1:n, :]) ≈ tril(exact)
        @test OptProg.factor_cholesky!(H)
        @test OptProg.solve_cholesky!(copy(u), H) ≈ exact \ u
    end

    @testset "tiles of $m × $n" for (m, n) in ((1, 1), (19, 7), (75, 150)), count in (1, 5, 8, 43)
        A, C, X = randn(rng, T, m, n), randn(rng, T, 3, n), randn(rng, T, n, count)
        P, parts = pad(A), [pad(C), pad(A)]
        before = size(parts[1], 1)
        H = ones(T, before + size(P, 1), count + 1)
        OptProg.add_product!(H, before, P, X, n, 1:count, false)
        @test H[before .+ (1:m), 1:count] ≈ 1 .+ A * X
        @test all(isone, H[1:before, :]) && all(isone, H[:, end])
        OptProg.add_product!(H, before, P, X, n, 1:count, true)
        @test H[before .+ (1:m), count] == OptProg.product!(zeros(T, size(P, 1)), P, X[:, end])[1:m]

        found, alone = zero(X), zero(X)
        OptProg.multiply_transposed!(found, parts, H, 1:count)
        @test found ≈ A' * (A * X) .+ sum(C; dims = 1)'
        OptProg.multiply_transposed!(alone, parts, H, count:count)
        @test alone[:, end] == found[:, end]

        G, at_once, later = copy(P), copy(P), OptProg.Outers(P)
        for x in eachcol(X)
            vectors = padded_vector(A * x), collect(x), padded_vector(A[:, 1]), X[:, 1]
            OptProg.subtract_outers!(G, later, vectors...)
            OptProg.subtract_outers!(at_once, vectors...)
        end
        @test OptProg.complete!(G, later) == at_once
    end

    @testset "panels of $m × $features" for (m, features, count) in (
            (1, 1, 1),
            (70, 67, 13),
            (133, 300, 41),
        )
        B = randn(rng, T, m, features)
        X = randn(rng, T, features, 50) .* (rand(rng, features, 50) .< 0.4)
        rows, panels = randperm(rng, 50)[1:count], OptProg.pack(B)
        height = OptProg.panel_height(T)
        V = [randn(rng, T, m, count); zeros(T, length(panels) * height - m, count)]
        @test OptProg.unpack!(similar(B), panels) == B
        by_rows = transpose(permutedims(B))
        @test OptProg.pack(by_rows) == panels
        @test OptProg.unpack!(transpose(zero(parent(by_rows))), panels) == B

        dX = zeros(T, features, count)
        OptProg.multiply_transposed!(dX, panels, V, 1:count)
        @test dX ≈ B' * V[1:m, :]

        forms = (X, false), (X, true), (compressed(X), true)
        for (source, sparse) in forms
            batch, sums = gathered(source, rows, sparse), map(zero, panels)
            @test multiplied(B, batch) ≈ B * X[:, rows]
            for (index, panel) in enumerate(sums)
                store!(k, g) = panel[OptProg.panel_lanes(T), k] = g
                scratch = zeros(T, height, count + OptProg.TILE)
                for part in 1:2
                    OptProg.each_gradient(
                        store!,
                        V,
                        index,
                        batch,
                        scratch,
                        OptProg.portion(features, 2, part),
                    )
                end
            end
            @test OptProg.unpack!(similar(B), sums) ≈ V[1:m, :] * X[:, rows]'
        end
        unsorted = compressed(X)
        for row in axes(X, 2), array in (unsorted.indices, unsorted.values)
            reverse!(view(array, OptProg.entries(unsorted, row)))
        end
        @test multiplied(B, gathered(unsorted, rows, true)) ≈ B * X[:, rows]
        Z = zeros(T, m, count)
        OptProg.multiply_unpacked!(Z, B, gathered(X, rows, true))
        @test Z ≈ B * X[:, rows]
        @test allequal(
            multiplied(B, gathered(source, rows, sparse; dropout = 0.3)) .+ 0
            for (source, sparse) in forms
        )
    end

    @testset "dropout keeps the mean" begin
        kept = gathered(ones(T, 1000, 50), collect(1:50), false; dropout = 0.3).dense[1:1000, 1:50]
        @test count(iszero, kept) / length(kept) ≈ 0.3 atol = 0.01
        @test sum(kept) / length(kept) ≈ 1 atol = 0.015
    end

    @testset "Adam" begin
        θ = rand(rng, T, 37)
        m, v, fast = zero(θ), zero(θ), (θ = pad(θ), m = zero(pad(θ)), v = zero(pad(θ)))
        for t in 1:3
            g, step = randn(rng, T, 37), OptProg.AdamStep{T}(0.01, t; decay = 0.5)
            m, v = 0.9m + 0.1g, 0.999v + 0.001g.^2
            θ = 0.995θ - 0.01 * (m / (1 - 0.9^t)) ./ (sqrt.(v / (1 - 0.999^t)) .+ 1.0e-8)
            OptProg.adam_step!(fast.θ, pad(g), fast.m, fast.v, step, step.shrink)
        end
        @test fast.θ[1:37] ≈ θ rtol = 100 * eps(T)
    end
end
