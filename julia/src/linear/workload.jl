"Pass each entry point to `call`, with tiny arguments."
function exercise(call)
    X, y, x, weights = [1.0 2.0 4.0; 3.0 1.0 0.0], [1.0, -1.0, 1.0], zeros(2), [0.1, 0.1]
    sparse = Calls.describe(SparseRows(2, [0, 2, 4, 5], Int32[0, 1, 0, 1, 0], X[1:5]))
    for samples in (X, sparse)
        call(least_squares!, x, samples, y, weights, weights, true, 1.0e-8, 2)
        call(least_squares!, x, samples, y, 0weights, 0weights, true, 1.0e-8, 2)
        call(hypergradient, x, 0.0, samples, weights, weights, true, samples, y)
        call(penalty_scales, samples, y, true)
        call(hinge, samples, y, 0.1, 0.1, true, 1.0e-8, 2)
    end
    call(next_trial, [0.0, 1.0], [1.0, 1.0], [-1.0, 1.0], 0.0, 1.0, true)
    call(descend, weights, weights, nothing, 1.0)
    for data in (ones(2, 2, 3), [0 0 1; 0 1 1])
        call(recover_factor!, call(spectral_start, ones(1, 2), data, y).factor, data, y, 0.0, 1)
    end
    return nothing
end
