export LogSumExp

"""
    LogSumExp(; sharpness = 1.0, hidden = 0, linear_solver = "auto")

    f = log(Σᵢ exp(λ (Aᵢ y + zᵢ))) / λ + ‖y‖² / 2

Equation 4.11 of the thesis, with `λ = sharpness`.
"""
Base.@kwdef struct LogSumExp <: Program
    sharpness::Float64 = default("LogSumExp", "sharpness")
    hidden::Int = default("smooth", "hidden")
    linear_solver::String = default("smooth", "linear_solver")
end

hidden(program::LogSumExp) = program.hidden
linear_solver(program::LogSumExp) = program.linear_solver

energy(program::LogSumExp, workspace::Workspace) = LogSumExpEnergy(workspace, program.sharpness)
