# The two kinds of data: what all rows share, and what each row has of its own. The gradients of
# each kind go into the same type, which then holds only the arrays that are wanted.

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
    B, parameters = nothing, Params{T}()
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
    shared.B === nothing || (arrays[:B] = shared.B)
    return arrays
end

"""
The data of `count` rows, which lie along the last axis of each array. They have either inputs `x`
for the front end or offsets `z`, their own values of any `parameters` that are not shared, and
perhaps their own `limits`.
"""
struct Rows{T}
    count::Int
    x::Union{Nothing, Inputs{T}}
    z::Matrix{T}
    parameters::Dict{Symbol, Array{T, 3}}
    limits::RowLimits
end

Rows{T}() where {T} = Rows{T}(0, nothing, zeros(T, 0, 0), Dict{Symbol, Array{T, 3}}(), RowLimits())

function Rows(x::Inputs{T}, limits::RowLimits = RowLimits()) where {T}
    return Rows{T}(size(x, 2), x, zeros(T, 0, 0), Dict{Symbol, Array{T, 3}}(), limits)
end

function with_limits(rows::Rows{T}, limits::RowLimits) where {T}
    return Rows{T}(rows.count, rows.x, rows.z, rows.parameters, limits)
end

function Rows{T}(arrays) where {T}
    @nospecialize arrays
    given = Dict{Symbol, Any}(Symbol(name) => array for (name, array) in pairs(arrays))
    haskey(given, :x) != haskey(given, :z) || throw(ArgumentError("rows need either x or z"))
    x = pop!(given, :x, nothing)
    x isa Union{Nothing, SparseRows{T}} || (x = convert(Matrix{T}, x))
    z = convert(Matrix{T}, pop!(given, :z, zeros(T, 0, 0)))
    count, parameters = size(something(x, z), 2), Dict{Symbol, Array{T, 3}}()
    for (side, error) in ((:lower, :lower_error), (:upper, :upper_error))
        haskey(given, side) && get!(() -> limit_errors(given[side]), given, error)
    end
    own(name::Symbol) = convert(Matrix{Float64}, pop!(given, name, zeros(0, 0)))
    limits = RowLimits(map(own, fieldnames(RowLimits))...)
    for (name, array) in given
        ndims(array) in (2, 3) && last(size(array)) == count ||
            throw(DimensionMismatch("$name must have a vector or matrix for each of $count rows"))
        columns = ndims(array) == 3 ? size(array, 2) : 1
        parameters[name] = reshape(convert(Array{T}, array), size(array, 1), columns, count)
    end
    return Rows{T}(count, x, z, parameters, limits)
end

"Whether it has nothing for the first layer of a stack."
Base.isempty(rows::Rows) = rows.x === nothing && isempty(rows.z) && isempty(rows.parameters)

function check_fit(program::Program, limits::RowLimits, count::Int)
    all(array -> isempty(array) || size(array, 2) == count, arrays(limits)) ||
        throw(DimensionMismatch("limits must have a column for each of $count rows"))
    return isempty(limits) || invokelatest(check_fit, program, limits)
end
