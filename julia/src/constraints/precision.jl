# How far rounding may have moved the numbers that state a constraint. The rule's constants are in
# `defaults.toml`, and Python's `constraints/precision.py` applies the same ones.

const ROUNDINGS = Float64(default("precision", "roundings"))
const SMALLEST_OPERAND = Float64(default("precision", "smallest_operand"))

"The relative error of a number that was given in type `T`. The solver's own type sets the least."
relative_error(::Type) = ROUNDINGS * eps()
relative_error(::Type{Float32}) = ROUNDINGS * eps(Float32)
relative_error(::Type{Float16}) = Float64(eps(Float16))

"""
How far rounding may have moved a `limit` whose type has the given `relative` error.

A difference that should be zero, such as `0.3 - 0.1 - 0.2`, comes out as a few times the spacing of
its operands. Such a limit is all error. Its few significant bits tell it from one in small units.
"""
function limit_error(limit::Float64, relative::Float64)
    isfinite(limit) || return 0.0
    spacing = SMALLEST_OPERAND * relative / ROUNDINGS
    is_remainder = abs(limit) <= relative && isinteger(limit / spacing)
    return is_remainder ? abs(limit) : relative * abs(limit)
end

"The errors of an array of `limits`, or of one number, by the type in which it was given."
limit_errors(limits) = limit_error.(Float64.(limits), relative_error(eltype(limits)))
