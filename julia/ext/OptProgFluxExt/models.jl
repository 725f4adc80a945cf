# From a `FluxProgram`'s model or source to a Flux model, and between its arrays and named
# parameters.

# Each source is evaluated once, because new types and closures would be compiled anew.
const BUILDERS = Dict{String, Any}()
const BUILDERS_LOCK = ReentrantLock()

"A function of `(n_inputs, n_outputs)` from the last expression. The others are definitions."
function evaluate_source(source::String)
    parsed = Meta.parseall(source; filename = "model")
    statements = filter(item -> !(item isa LineNumberNode), parsed.args)
    isempty(statements) && throw(ArgumentError("it is empty"))
    scope = Module(:FluxModel)
    Core.eval(scope, :(const Flux = $Flux))
    Core.eval(scope, :(using .Flux))
    for statement in statements[1:(end - 1)]
        Core.eval(scope, statement)
    end
    # Syntax errors arrive as expressions, which throw when evaluated at the top level.
    Meta.isexpr(last(statements), (:error, :incomplete)) && Core.eval(scope, last(statements))
    return Core.eval(scope, :((n_inputs, n_outputs) -> $(last(statements))))
end

"Run the user's code, and report its failure as a bad argument."
function blaming(action, subject::String)
    try
        return action()
    catch cause
        cause isa InterruptException && rethrow()
        throw(ArgumentError("$subject: $(Base.invokelatest(sprint, showerror, cause))"))
    end
end

build(model, ::Int, ::Int, ::Integer) = model

function build(source::String, inputs::Int, outputs::Int, seed::Integer)
    # Flux's initialisers draw from the task's generator, which the caller gets back as it was.
    state = copy(Random.default_rng())
    try
        Random.seed!(seed)
        return blaming("the source of the Flux model failed") do
            builder = @lock BUILDERS_LOCK get!(() -> evaluate_source(source), BUILDERS, source)
            Base.invokelatest(builder, inputs, outputs)
        end
    finally
        copy!(Random.default_rng(), state)
    end
end

with_precision(::Type{Float32}, model) = Flux.f32(model)
with_precision(::Type{Float64}, model) = Flux.f64(model)

"A private copy in precision `T`. Test mode keeps the energy fixed, and the samples independent."
private_copy(T::Type, @nospecialize(model)) = Flux.testmode!(with_precision(T, deepcopy(model)))

"The trainable arrays as `name => array`, in the order of `Flux.destructure`."
function named_arrays(@nospecialize(model))
    named = Pair{Symbol, Any}[]
    for (path, array) in Flux.trainables(model; path = true)
        push!(named, Symbol(join(Any[:model, path.keys...], ".")) => array)
    end
    return named
end

"Copy `params` into a model's arrays."
function load!(named::Vector{Pair{Symbol, Any}}, params::Params)
    for (name, array) in named
        copyto!(array, parameter(params, name, size(array)))
    end
    return nothing
end

function parameter(params::Params, name::Symbol, shape::Dims)
    haskey(params, name) || throw(ArgumentError("the parameter $name is missing"))
    size(params[name]) == shape ||
        throw(DimensionMismatch("the parameter $name must have the size $shape"))
    return params[name]
end

"The inverse of `Flux.destructure`, into arrays with the names and sizes of those in `named`."
function split_into(named::Vector{Pair{Symbol, Any}}, flat::Vector{T}) where {T}
    arrays, offset = Params{T}(), 0
    for (name, array) in named
        count = length(array)::Int
        arrays[name] = reshape(flat[offset .+ (1:count)], size(array))
        offset += count
    end
    return arrays
end

"`model(x, y) + ridge ‖y‖² / 2`"
struct WithRidge{M, T}
    model::M
    ridge::T
end

(f::WithRidge)(x, y) = reshape(f.model(x, y), 1, :) .+ f.ridge .* half_square(y)

function OptProg.flux_params(program::FluxProgram, inputs::Int, outputs::Int, seed::Integer)
    model = build(program.model, inputs, outputs, seed)
    return Base.invokelatest(checked_params, model, inputs, outputs)
end

function checked_params(@nospecialize(original), inputs::Int, outputs::Int)
    model, rows = private_copy(Float64, original), 3
    energies = blaming("the Flux model must take (x, y), of $inputs and $outputs rows") do
        model(zeros(inputs, rows), zeros(outputs, rows))
    end
    energies isa AbstractArray{<:Real} && length(energies) == rows ||
        throw(ArgumentError(
            "the Flux model must return one number for each column, not a $(summary(energies)) for $rows",
        ))
    params = Params{Float64}(named_arrays(model))
    params[:sizes] = zeros(0, inputs, outputs)
    return params
end
