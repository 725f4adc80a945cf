if precompiling()
    let X = [1.0 2.0 4.0; 3.0 1.0 0.0], y = [1.0, -1.0, 1.0], x = zeros(2), weights = [0.1, 0.1]
        sparse = Calls.describe(SparseRows(2, [0, 2, 4, 5], Int32[0, 1, 0, 1, 0], X[1:5]))
        for samples in (X, sparse)
            least_squares!(x, samples, y, weights, weights, true, 1.0e-8, 2)
            least_squares!(x, samples, y, 0weights, 0weights, true, 1.0e-8, 2)
            hypergradient(x, 0.0, samples, weights, weights, true, samples, y)
            penalty_scales(samples, y, true)
            hinge(samples, y, 0.1, 0.1, true, 1.0e-8, 2)
        end
        next_trial([0.0, 1.0], [1.0, 1.0], [-1.0, 1.0], 0.0, 1.0, true)
        descend(weights, weights, nothing, 1.0)
        for data in (ones(2, 2, 3), [0 0 1; 0 1 1])
            recover_factor!(spectral_start(ones(1, 2), data, y).factor, data, y, 0.0, 1)
        end
    end
end
