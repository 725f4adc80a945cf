"""
`f = model(x, y) + ridge ‖y‖² / 2` for a batch. Samples are independent, so the gradient of the sum
of their energies holds the gradient of each. `rebuild(flat)` is the model, and `flat` joins arrays
of the given `shapes`.
"""
struct ModelEnergy{T}
    model::Any # so that a new type of model compiles its three derivatives, and no solver
    rebuild::Any
    flat::Vector{T}
    shapes::Vector{Pair{Symbol, Dims}}
    ridge::T
end

function ModelEnergy(original, params::Params{T}, ridge::Real) where {T}
    @nospecialize original
    model = private_copy(T, original)
    shapes = load!(named_arrays(model), params)
    flat, rebuild = Flux.destructure(model)
    return ModelEnergy{T}(model, rebuild, flat, shapes, ridge)
end

# Zygote gives `nothing` for an argument that the model ignores, and may give a lazy array.
filled(gradient, like::A) where {A <: Array} = (
    gradient === nothing ? zero(like) : convert(A, gradient)
)::A
derivatives(gradient, like::Array) = filled(
    gradient === nothing ? nothing : derivative.(gradient),
    like,
)

function values_and_slopes(model, X, Y)
    values, pull = Zygote.pullback(y -> model(X, y), Y)
    return vec(values), unthunk(only(pull(ones(eltype(values), size(values)))))
end

slopes(model, X, Y) = only(Zygote.gradient(y -> sum(model(X, y)), Y))

all_slopes(rebuild, flat, X, Y) = Zygote.gradient((θ, x, y) -> sum(rebuild(θ)(x, y)), flat, X, Y)

"`f` and `∇f` of each column."
function evaluate(energy::ModelEnergy{T}, X::Matrix{T}, Y::Matrix{T}) where {T}
    (; model, ridge) = energy
    values, G = Base.invokelatest(values_and_slopes, model, X, Y)
    squares = vec(sum(abs2, Y; dims = 1))
    return filled(values, squares) .+ ridge / 2 .* squares, filled(G, Y) .+ ridge .* Y
end

"`H[:, :, i]` is `∇²f` of column `i`. One pass for each variable serves the whole batch."
function hessians(energy::ModelEnergy{T}, X::Matrix{T}, Y::Matrix{T}) where {T}
    model, (n, rows) = energy.model, size(Y)
    H = zeros(T, n, n, rows)
    for j in 1:n
        checkpoint()
        G = Base.invokelatest(slopes, model, X, along.(Y, T.((1:n) .== j)))
        H[:, j, :] = derivatives(G, Y)
        H[j, j, :] .+= energy.ridge
    end
    return H
end

"The gradients of `Σ u'∇f` in the model's flat parameters, in `X` and in `Y`. The last is `∇²f u`."
function pullback(energy::ModelEnergy{T}, X::Matrix{T}, Y::Matrix{T}, U::Matrix{T}) where {T}
    (; flat, rebuild) = energy
    dθ, dX, dY = Base.invokelatest(all_slopes, rebuild, flat, X, along.(Y, U))
    return derivatives(dθ, flat), derivatives(dX, X), derivatives(dY, Y) .+ energy.ridge .* U
end

"""
A way to minimise a `ModelEnergy`. Each defines:

- `minimise(method, energy, X, Y, limits)`: start from `Y`, and return `(states, outcomes)`.
- `adjoint_pass(method, energy, X, states, dY)`: return `(dθ, dX, failed)`.
- `state_height(method, n)`: the rows of `states`, of which the first `n` are the solution.
"""
abstract type Minimiser end
