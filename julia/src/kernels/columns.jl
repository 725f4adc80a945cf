# Copies between arrays whose columns differ in height.

"Copy the top `height` entries of `count` columns, from column `source` on to column `target` on."
function copy_columns!(
    to::Array{T},
    target::Int,
    from::Array{T},
    source::Int,
    height::Int,
    count::Int = 1,
) where {T}
    for offset in -1:(count - 2)
        to_start = (target + offset) * size(to, 1) + 1
        from_start = (source + offset) * size(from, 1) + 1
        copyto!(to, to_start, from, from_start, height)
    end
    return to
end

function pad!(to::Matrix{T}, array::VecOrMat{T}) where {T}
    return copy_columns!(to, 1, array, 1, size(array, 1), size(array, 2))
end

function unpad!(array::VecOrMat{T}, from::Matrix{T}) where {T}
    return copy_columns!(array, 1, from, 1, size(array, 1), size(array, 2))
end

"A copy of `array` as a matrix with padded columns."
pad(array::VecOrMat{T}) where {T} = pad!(zeros(T, padded(T, size(array, 1)), size(array, 2)), array)

"Copy the first `count` entries. For short vectors a loop is quicker than the call in `copyto!`."
@inline function copy_start!(to::Vector{T}, from::Vector{T}, count::Int) where {T}
    @inbounds @simd ivdep for k in 1:count
        to[k] = from[k]
    end
    return to
end
