"""
    Constrained(program, set, barrier)

    min f(y) - barrier Σᵢ log(hᵢ - Gᵢ y)  subject to  Q'(y - centre) = 0

A smooth `program` on a `FeasibleSet` (section 4.3 of the thesis).
"""
struct Constrained <: Program
    program::Program
    set::FeasibleSet
    barrier::Float64
end

hidden(constrained::Constrained) = hidden(constrained.program)
blind_terms(constrained::Constrained) = blind_terms(constrained.program)
is_positive(constrained::Constrained, name::Symbol) = is_positive(constrained.program, name)

function mask!(constrained::Constrained, name::Symbol, array::Matrix)
    return mask!(constrained.program, name, array)
end

function shapes(constrained::Constrained, inputs::Int, n::Int, terms::Int)
    return shapes(constrained.program, inputs, n, terms)
end

function solver(constrained::Constrained, workspace::Workspace)
    (; program, set, barrier) = constrained
    system = linear_system(Float64, linear_solver(program), length(workspace.y))
    return Barrier(energy(program, workspace), workspace, set, barrier, system)
end
