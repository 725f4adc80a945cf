if precompiling()
    let X = [1.0 2.0 4.0; 3.0 1.0 0.0], y = [1.0, -1.0, 1.0], x = zeros(2), weights = [0.1, 0.1]
        least_squares!(x, X, y, weights, weights, true, 1.0e-8, 2)
        hypergradient(x, 0.0, X, weights, weights, true, X, y)
        penalty_scales(X, y, true)
        next_trial([0.0, 1.0], [1.0, 1.0], [-1.0, 1.0], 0.0, 1.0, true)
        descend(weights, weights, nothing, 1.0)
        hinge!(hinge_start(2, 3, 0.1), X, y, 0.1, 0.1, true, 1.0e-8, 2)
        for data in (ones(2, 2, 3), [0 0 1; 0 1 1])
            recover_factor!(spectral_start(ones(1, 2), data, y).factor, [1.0], data, y, 0.0, 1)
        end
    end
end
