"""
What set-up compiles ahead. Loading OptProg compiles none of it.

Each *part* is an empty package that calls `compile` with the part's name while its image is built,
and so keeps the machine code. A part builds on those whose names begin its own:

  - `("Float32",)` predicts and trains with `TermSum`;
  - `("Float32", "Reverse")` adds `pullback` and the line search;
  - `("Float32", "Reverse", "LogSumExp")` adds a family, `"Constrained"` or `"ManyVariables"`;
  - `("Float32", "Reverse", "Constrained", "Products")` adds constraints of degree two;
  - each of `OTHERS` stands alone, and `("Quadratic", "Sparse")` adds sparse and conic programs.
"""
module Workloads

# This code runs once, and only what it calls is worth compiling.
Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

using ..OptProg: OptProg, Calls, Constrained, ConstraintData, FeasibleSet, Policy, Program, TermSum
using ..OptProg: subtypes_of
using ..Calls: Named

include("keep.jl")
include("requests.jl")

"The `examples` of every family, and each smooth one under constraints."
function examples()
    found = Program[]
    for type in subtypes_of(Program)
        type isa DataType && append!(found, OptProg.examples(type))
    end
    for program in copy(found)
        OptProg.hidden(program) == 0 &&
            hasmethod(OptProg.energy, Tuple{typeof(program), OptProg.Workspace{Float64}}) &&
            push!(found, Constrained(program, [1.0 0.0]; upper = 1, varying = [true false]))
    end
    return found
end

family(program::Program) = String(nameof(typeof(program)))
family(program::TermSum) = program.hidden == 0 ? "TermSum" : "ManyVariables"

# Rebuilt as a request would be: a part cannot add machine code to what this image has only
# inferred.
const EXAMPLES = Program[Calls.build(Calls.describe(program)) for program in examples()]
const PRECISIONS = (Float32 = Float32, Float64 = Float64)
const OTHERS = (
    Linear = () -> OptProg.Linear.exercise(keep),
    Quadratic = exercise_quadratic,
    Logic = () -> OptProg.Logic.exercise(keep),
)

"The names of all parts, some of them twice, but for those that others build on."
function parts()
    found = Any[Any["Quadratic", "Sparse"]]
    for name in keys(OTHERS)
        push!(found, Any[name])
    end
    for precision in keys(PRECISIONS)
        push!(found, Any[precision, "Reverse", "Constrained", "Products"])
    end
    for program in EXAMPLES, precision in keys(PRECISIONS)
        family(program) == "TermSum" || push!(found, Any[precision, "Reverse", family(program)])
    end
    return found
end

function compile(name::String)
    haskey(OTHERS, Symbol(name)) && return OTHERS[Symbol(name)]()
    return exercise_core(PRECISIONS[Symbol(name)], false)
end

function compile(base::String, ::String)
    base == "Quadratic" && return exercise_quadratic(true)
    return exercise_core(PRECISIONS[Symbol(base)], true)
end

function compile(precision::String, ::String, name::String)
    T = PRECISIONS[Symbol(precision)]
    for program in EXAMPLES
        family(program) == name && exercise(T, Program[program])
    end
    return name == "Constrained" ? exercise_hessian_products(T) : nothing
end

function compile(precision::String, ::String, ::String, ::String)
    set = FeasibleSet([0.0 1.0 1.0], -Inf, 1, [false false true])
    resize!(set.origin, 2)
    for example in filter(program -> program isa Constrained, EXAMPLES)
        curved = Constrained(example.program, set, example.barrier, zeros(Int, 2, 1), Any[])
        exercise(PRECISIONS[Symbol(precision)], Program[curved])
    end
    return keep_hessian_product(Float64, OptProg.QuadraticObjective)
end

end
