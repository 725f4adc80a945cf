export LinearProgram, QuadraticProgram

"""
    LinearProgram()

    min t  subject to  A y + z ≤ t,  -1 ≤ y ≤ 1

Equation 3.4 of the thesis.
"""
struct LinearProgram <: Program end

solver(::LinearProgram, workspace::Workspace) = DualSimplex(workspace)

"""
    QuadraticProgram(; gradient = "lagrangian")

    min t + ‖y‖² / 2  subject to  A y + z ≤ t

Equation 3.12 of the thesis. `gradient` is `"lagrangian"` (3.21) or `"penalty"` (3.15).
"""
Base.@kwdef struct QuadraticProgram <: Program
    gradient::String = default("QuadraticProgram", "gradient")
end

function solver(program::QuadraticProgram, workspace::Workspace)
    program.gradient in ("lagrangian", "penalty") ||
        throw(ArgumentError("gradient must be \"lagrangian\" or \"penalty\""))
    return DualProjection(workspace, program.gradient == "penalty")
end
