if precompiling()
    let fresh() = Any[ones(2, 2), ones(2, 2, 2), ones(2, 2), ones(1)], facts = [0 0; 0 1; 1 1]
        train!(fresh(), fresh(), fresh(), [2], facts, 0.1, 1.0, 0.1, 1, 0)
        truths(fresh(), [2], facts)
        least_costs(fresh(), [2], Any[Any[0, [1, 0], [0, 0]]], Any[], Any[[0, 1]], true)
    end
end
