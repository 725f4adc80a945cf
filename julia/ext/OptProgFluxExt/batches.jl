# A minimiser and its adjoint on any number of samples, which threads take in blocks. The blocks do
# not depend on the number of threads, and so no result does.

# Zygote keeps several arrays of dual numbers for a block, which at this size stay in cache.
const BLOCK_SAMPLES = 32

"`action(block)` for each block of `1:samples`, on all the threads that `energy` allows."
function map_blocks(action, energy::ModelEnergy, samples::Int)
    blocks = collect(OptProg.blocks(1:samples, energy.thread_safe ? BLOCK_SAMPLES : samples))
    results = Vector{Any}(undef, length(blocks))
    OptProg.with_pool(length(blocks)) do pool
        OptProg.parallel(pool, action, length(blocks)) do action, index, _
            # A model's source may have defined methods since this call began.
            results[index] = invokelatest(action, blocks[index])
        end
    end
    return results
end

"`minimise`, in blocks."
function minimise_blocks(method::Minimiser, energy::ModelEnergy{T}, X, Y, stopping) where {T}
    found = map_blocks(energy, size(Y, 2)) do block
        minimise(method, energy, X[:, block], Y[:, block], stopping)
    end
    return reduce(hcat, Matrix{T}[first(each) for each in found]),
        reduce(vcat, Vector{Outcome{T}}[last(each) for each in found])
end

"`adjoint_pass`, in which a sample that is not finite fails, and adds nothing to the gradients."
function reverse_blocks(method::Minimiser, energy::ModelEnergy, X::Matrix, states, dY)
    dX, failed = zero(X), ones(Bool, size(X, 2))
    sums = map_blocks(energy, size(X, 2)) do block
        reverse_block!(dX, failed, method, energy, X, states, dY, block)
    end
    return reduce(add, sums), dX, failed
end

add(left::NamedTuple, right::NamedTuple) = map(+, left, right)

"Fill `dX` and `failed` for the samples in `block`, and return the gradient of their sum in `θ`."
function reverse_block!(dX, failed, method, energy, X, states, dY, block::UnitRange{Int})
    checkpoint()
    dθ, block_dX, flags = adjoint_pass(method, energy, X[:, block], states[:, block], dY[:, block])
    if all(OptProg.is_finite, (dθ..., block_dX, states[:, block]))
        dX[:, block] = block_dX
        failed[block] = flags
        return dθ
    end
    length(block) == 1 && return map(zero, energy.θ)
    # One sample spoils the sum over its block, and halving finds it.
    middle = (first(block) + last(block)) ÷ 2
    halves = first(block):middle, (middle + 1):last(block)
    return mapreduce(add, halves) do half
        reverse_block!(dX, failed, method, energy, X, states, dY, half)
    end
end
