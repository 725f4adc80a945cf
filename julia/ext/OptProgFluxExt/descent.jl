"Fixed steps `y ← y - α ∇f` (Algorithm 3). A state holds `y` and then the point before each step."
struct FixedSteps <: Minimiser
    steps::Int
    α::Float64
end

state_height(method::FixedSteps, n::Int) = (method.steps + 1) * n

function minimise(
    method::FixedSteps,
    energy::ModelEnergy{T},
    X::Matrix{T},
    Y::Matrix{T},
    ::Limits{T},
) where {T}
    n, rows = size(Y)
    states = Matrix{T}(undef, state_height(method, n), rows)
    for step in 1:method.steps
        checkpoint()
        states[step * n .+ (1:n), :] = Y
        Y = Y .- T(method.α) .* last(evaluate(energy, X, Y))
    end
    states[1:n, :] = Y
    f = first(evaluate(energy, X, Y))
    return states, Outcome{T}[OptProg.completed(f[row], Y[:, row], method.steps) for row in 1:rows]
end

function adjoint_pass(
    method::FixedSteps,
    energy::ModelEnergy{T},
    X::Matrix{T},
    states::Matrix{T},
    dY::Matrix{T},
) where {T}
    n = size(dY, 1)
    reverse_step(step, dY) = pullback(energy, X, states[step * n .+ (1:n), :], -T(method.α) .* dY)
    dθ, dX, change = reverse_step(method.steps, dY)
    for step in (method.steps - 1):-1:1
        checkpoint()
        dY = dY + change
        step_dθ, step_dX, change = reverse_step(step, dY)
        dθ .+= step_dθ
        dX .+= step_dX
    end
    return dθ, dX, zeros(Bool, size(X, 2))
end

"The network of equation 5.2, as a function of `z = B x + b` and `y`."
struct SigmoidNetwork{T}
    A::Matrix{T}
    w::Vector{T}
end

(network::SigmoidNetwork)(z, y) = sum(network.w .* Flux.sigmoid.(network.A * y .+ z); dims = 1)

const INNER_A, INNER_W = Symbol("model.A"), Symbol("model.w")

"The same program on the input `z`, which spares each step a product with `B`."
function on_terms(program::FluxDescent, params::Params{T}, X::Inputs{T}) where {T}
    A, B, b, w = params[:A]::Matrix{T},
        params[:B]::Matrix{T},
        params[:b]::Vector{T},
        params[:w]::Vector{T}
    size(B, 2) == size(X, 1) ||
        throw(DimensionMismatch("B takes $(size(B, 2)) inputs, not $(size(X, 1))"))
    inner = FluxProgram(
        SigmoidNetwork(A, w);
        program.steps,
        program.step_size,
        ridge = OptProg.DESCENT_RIDGE,
    )
    Z = Matrix{T}(undef, length(b), size(X, 2))
    for block in OptProg.blocks(1:size(X, 2), OptProg.BLOCK_ROWS)
        checkpoint()
        Z[:, block] = B * columns(X, block) .+ b
    end
    return inner, Params{T}(INNER_A => A, INNER_W => w, :sizes => zeros(T, 0, size(A)...)), Z
end

function OptProg.flux_solve(
    program::FluxDescent,
    params::Params{T},
    X::Inputs{T},
    options...,
) where {T}
    return OptProg.flux_solve(on_terms(program, params, X)..., options...)
end

function OptProg.flux_pullback(
    program::FluxDescent,
    arrays::Params{T},
    X::Inputs{T},
    states::Matrix{T},
    dY::Matrix{T},
) where {T}
    grads, dZ, failed = OptProg.flux_pullback(on_terms(program, arrays, X)..., states, dY)
    dB = zero(arrays[:B])
    # A failed row may hold NaN, which its zero cotangent would not cancel.
    for block in Iterators.partition(findall(!, failed), OptProg.BLOCK_ROWS)
        checkpoint()
        mul!(dB, dZ[:, block], columns(X, block)', true, true)
    end
    return Params{T}(
        :A => grads[INNER_A],
        :w => grads[INNER_W],
        :B => dB,
        :b => vec(sum(dZ; dims = 2)),
    ),
        arrays[:B]' * dZ,
        failed
end
