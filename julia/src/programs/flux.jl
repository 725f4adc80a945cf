# The programs that the Flux extension solves. They exist before Flux is loaded.

export FluxProgram, WithFlux

"""
    FluxProgram(model; solver = "descent", steps = 10, step_size = 0.5, ridge = 0, convexity = 0)

    f = model(x, y) + ridge ‖y‖² / 2

Any Flux model as an energy, with derivatives from automatic differentiation. `model(x, y)` takes
two matrices with a sample in each column, and returns one number for each sample. `model` may also
be Julia source, whose last expression builds the model from `n_inputs` and `n_outputs`.

`solver` is `"descent"`, for `steps` steps of `step_size`, or `"newton"`. A positive `convexity` is
a promise that `f` is that strongly convex in `y`, and only then does Newton give an error bound.

The parameters are the model's trainable arrays, named by their paths such as `model.layers.1.bias`,
and `sizes`: an empty array of size `(0, n_inputs, n_outputs)`, since a model does not tell these.
"""
struct FluxProgram <: Program
    model::Any
    solver::String
    steps::Int
    step_size::Float64
    ridge::Float64
    convexity::Float64

    function FluxProgram(model, solver, steps, step_size, ridge, convexity)
        solver in ("descent", "newton") ||
            throw(ArgumentError("solver must be \"descent\" or \"newton\", not $(repr(solver))"))
        steps > 0 && step_size > 0 || throw(ArgumentError("steps and step_size must be positive"))
        ridge >= 0 && convexity >= 0 ||
            throw(ArgumentError("ridge and convexity must not be negative"))
        return new(model, solver, steps, step_size, ridge, convexity)
    end
end

function FluxProgram(
    model;
    solver = default("FluxProgram", "solver"),
    steps = default("FluxProgram", "steps"),
    step_size = default("FluxProgram", "step_size"),
    ridge = default("FluxProgram", "ridge"),
    convexity = default("FluxProgram", "convexity"),
)
    return FluxProgram(model, solver, steps, step_size, ridge, convexity)
end

"""
    WithFlux(program)

A `TermSum`, a `LogSumExp` or an `UnrolledDescent` whose energy is a Flux model, so that every
derivative comes from automatic differentiation. It has the parameters and solutions of `program`.
"""
struct WithFlux <: Program
    program::Program
end

hidden(flux::WithFlux) = hidden(flux.program)
is_positive(flux::WithFlux, name::Symbol) = is_positive(flux.program, name)

function shapes(flux::WithFlux, inputs::Int, n::Int, terms::Int)
    return shapes(flux.program, inputs, n, terms)
end

variables(::FluxProgram, params) = size(params[:sizes], 3)

"""
    flux_params(program::FluxProgram, inputs, outputs, seed) -> Dict

The Float64 parameters of a new model, whose initialisers draw from `seed`.
"""
function flux_params end
