"Pass each entry point to `call`, with tiny arguments."
function exercise(call)
    fresh() = Any[ones(2, 2), ones(2, 2, 2), ones(2, 2), ones(1)]
    facts = [0 0; 0 1; 1 1]
    call(train!, fresh(), fresh(), fresh(), [2], facts, 0.1, 1.0, 0.1, 1, 0)
    call(truths, fresh(), [2], facts)
    call(least_costs, fresh(), [2], Any[Any[0, [1, 0], [0, 0]]], Any[], Any[[0, 1]], true)
    return nothing
end
