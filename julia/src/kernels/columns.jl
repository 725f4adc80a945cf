# Copies between arrays whose columns differ in height.

"Copy `columns` columns of `height` entries, from and to the given columns on."
function copy_columns!(
    to::Array{T},
    first::Int,
    from::Array{T},
    source::Int,
    height::Int,
    columns::Int = 1,
) where {T}
    for offset in -1:(columns - 2)
        copyto!(
            to,
            (first + offset) * size(to, 1) + 1,
            from,
            (source + offset) * size(from, 1) + 1,
            height,
        )
    end
    return to
end

pad!(to::Matrix{T}, array::VecOrMat{T}) where {T} = copy_columns!(
    to,
    1,
    array,
    1,
    size(array, 1),
    size(array, 2),
)
unpad!(array::VecOrMat{T}, from::Matrix{T}) where {T} = copy_columns!(
    array,
    1,
    from,
    1,
    size(array, 1),
    size(array, 2),
)

"A copy of `array` as a matrix with padded columns."
pad(array::VecOrMat{T}) where {T} = pad!(zeros(T, padded(T, size(array, 1)), size(array, 2)), array)
