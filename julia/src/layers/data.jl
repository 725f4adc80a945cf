# The two kinds of data: what all samples share, and what each sample has of its own. The gradients
# of each kind go into the same type, which then holds only the arrays that are wanted.

const Params{T} = Dict{Symbol, Array{T}}

function as_params(::Type{T}, params) where {T}
    @nospecialize params
    converted = Params{T}()
    for (name, array) in pairs(params)
        converted[Symbol(name)] = convert(Array{T}, array)
    end
    return converted
end

"The weights `B` of the affine front end, if there is one, and the program's own `parameters`."
struct Shared{T}
    B::Union{Nothing, Weights{T}}
    parameters::Params{T}
end

Shared{T}(shared::Shared{T}) where {T} = shared

function Shared{T}(arrays) where {T}
    @nospecialize arrays
    B = nothing
    parameters = Params{T}()
    for (name, array) in pairs(arrays)
        if Symbol(name) === :B
            B = array isa Weights{T} ? array : convert(Matrix{T}, array)
        else
            parameters[Symbol(name)] = convert(Array{T}, array)
        end
    end
    return Shared{T}(B, parameters)
end

Base.isempty(shared::Shared) = shared.B === nothing && isempty(shared.parameters)

function named(shared::Shared)
    arrays = Dict{Symbol, Any}(shared.parameters)
    return shared.B === nothing ? arrays : push!(arrays, :B => shared.B)
end

"""
The data of `count` samples, which lie along the last axis of each array. They have either inputs
`x` for the front end or offsets `z`, their own values of any `parameters` that are not shared, and
perhaps their own bounds and coefficients in `constraints`.
"""
Base.@kwdef struct Samples{T}
    count::Int = 0
    x::Union{Nothing, Inputs{T}} = nothing
    z::Matrix{T} = zeros(T, 0, 0)
    parameters::Dict{Symbol, Array{T, 3}} = Dict{Symbol, Array{T, 3}}()
    constraints::ConstraintData = ConstraintData()
end

function Samples(x::Inputs{T}, constraints::ConstraintData = ConstraintData()) where {T}
    return Samples{T}(; count = size(x, 2), x, constraints)
end

function with_constraints(samples::Samples{T}, constraints::ConstraintData) where {T}
    return Samples{T}(samples.count, samples.x, samples.z, samples.parameters, constraints)
end

"Sort the named `arrays` that a caller of `solve` gives into the fields of `Samples`."
function Samples{T}(arrays) where {T}
    @nospecialize arrays
    given = Dict{Symbol, Any}(Symbol(name) => array for (name, array) in pairs(arrays))
    haskey(given, :x) != haskey(given, :z) || throw(ArgumentError("samples need either x or z"))
    x = pop!(given, :x, nothing)
    x = x isa Union{Nothing, SparseRows{T}} ? x : convert(Matrix{T}, x)
    z = convert(Matrix{T}, pop!(given, :z, zeros(T, 0, 0)))
    count = size(something(x, z), 2)
    for (side, error) in ((:lower, :lower_error), (:upper, :upper_error))
        haskey(given, side) && get!(() -> bound_errors(given[side]), given, error)
    end
    own(name::Symbol) = convert(Matrix{Float64}, pop!(given, name, zeros(0, 0)))
    constraints = ConstraintData(map(own, fieldnames(ConstraintData))...)
    parameters = Dict{Symbol, Array{T, 3}}()
    for (name, array) in given
        ndims(array) in (2, 3) && last(size(array)) == count ||
            throw(DimensionMismatch(
                "$name must have a vector or matrix for each of $count samples",
            ))
        columns = ndims(array) == 3 ? size(array, 2) : 1
        parameters[name] = reshape(convert(Array{T}, array), size(array, 1), columns, count)
    end
    return Samples{T}(count, x, z, parameters, constraints)
end

"Whether the samples have no data but that of their constraints."
Base.isempty(samples::Samples) = samples.x === nothing &&
    isempty(samples.z) &&
    isempty(samples.parameters)

function check_fit(program::Program, constraints::ConstraintData, count::Int)
    all(array -> isempty(array) || size(array, 2) == count, arrays(constraints)) ||
        throw(DimensionMismatch("constraints must have a column for each of $count samples"))
    return isempty(constraints) || invokelatest(check_fit, program, constraints)
end
