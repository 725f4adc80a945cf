# How far rounding may have moved the numbers that state a constraint. The rule's constants are in
# `defaults.toml`, and Python applies the same ones.

const ROUNDINGS = Float64(default("precision", "roundings"))
const SMALLEST_OPERAND = Float64(default("precision", "smallest_operand"))

"The relative error of a number that was given in type `T`. The solver's own type sets the least."
relative_error(::Type) = ROUNDINGS * eps()
relative_error(::Type{Float32}) = ROUNDINGS * eps(Float32)
relative_error(::Type{Float16}) = Float64(eps(Float16))

"""
How far rounding may have moved a `bound` whose type has the given `relative` error.

A difference that should be zero, such as `0.3 - 0.1 - 0.2`, comes out as a few times the spacing of
its operands. Such a bound is all error. Its few significant bits tell it from one in small units.
"""
function bound_error(bound::Float64, relative::Float64)
    isfinite(bound) || return 0.0
    spacing = SMALLEST_OPERAND * relative / ROUNDINGS
    is_remainder = abs(bound) <= relative && isinteger(bound / spacing)
    return is_remainder ? abs(bound) : relative * abs(bound)
end

"The errors of an array of `bounds`, or of one number, by the type in which it was given."
bound_errors(bounds) = bound_error.(Float64.(bounds), relative_error(eltype(bounds)))
