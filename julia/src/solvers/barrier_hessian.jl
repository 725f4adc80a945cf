# The linear systems of a constrained program.

"""
`P S (∇²f + G' diag(curvature) G) S P + I - P`, as an energy that offers only its Hessian. The
diagonal `S = scale` evens out the curvature of bounds, and `P` projects out `basis`, which spans
`S Q`. `input`, `output` and `inner` hand arrays to the energy in its own precision.
"""
struct BarrierHessian{T, E <: Energy{T}} <: Energy{Float64}
    energy::E
    G::SparseRows{Float64}
    Q::Matrix{Float64}
    basis::Matrix{Float64}
    curvature::Vector{Float64}
    scale::Vector{Float64}
    target::Vector{Float64}
    work::Vector{Float64}
    input::Vector{T}
    output::Vector{T}
    inner::Matrix{T}
end

function BarrierHessian(energy::Energy{T}, G, Q::Matrix{Float64}, system::LinearSystem) where {T}
    n = size(Q, 1)
    inner = zeros(T, padded(T, n), system isa CholeskySystem ? n : 0)
    return BarrierHessian(
        energy,
        G,
        Q,
        zero(Q),
        zeros(size(G, 2)),
        zeros(n),
        zeros(n),
        zeros(n),
        zeros(T, n),
        zeros(T, n),
        inner,
    )
end

function rescale!(hessian::BarrierHessian)
    (; G, Q, basis, curvature, scale) = hessian
    fill!(scale, 1)
    for i in eachindex(curvature)
        length(entries(G, i)) == 1 || continue
        k = first(entries(G, i))
        scale[G.indices[k] + 1] += curvature[i] * G.values[k]^2
    end
    scale .= inv.(sqrt.(scale))
    for k in axes(Q, 2)
        column = view(basis, :, k) .= scale .* view(Q, :, k)
        # Gram-Schmidt is orthogonal to rounding when it is done twice.
        project!(project!(column, basis, k - 1), basis, k - 1)
        column ./= sqrt(sum(abs2, column))
    end
    return hessian
end

function hessian!(H::Matrix{Float64}, hessian::BarrierHessian)
    (; G, basis, curvature, scale) = hessian
    inner, all = hessian!(hessian.inner, hessian.energy), eachindex(scale)
    for j in all, i in all
        H[i, j] = inner[max(i, j), min(i, j)]
    end
    for i in eachindex(curvature), k in entries(G, i)
        k == first(entries(G, i)) && checkpoint(length(H))
        add_row!(view(H, all, G.indices[k] + 1), G, i, curvature[i] * G.values[k])
    end
    view(H, all, :) .*= scale .* scale'
    foreach(j -> project!(view(H, all, j), basis), all)
    foreach(i -> project!(view(H, i, :), basis), all)
    for j in all
        checkpoint(length(basis))
        for k in axes(basis, 2), i in all
            H[i, j] += basis[i, k] * basis[j, k]
        end
    end
    return H
end

# Conjugate gradients stay in the range of `P`, so the term `I - P` is left out.
function hessian_product!(out::Vector{Float64}, hessian::BarrierHessian, u::Vector{Float64})
    (; G, basis, curvature, scale, input, output) = hessian
    checkpoint(length(G.values))
    x = project!(copyto!(hessian.work, u), basis) .*= scale
    copyto!(out, hessian_product!(output, hessian.energy, copyto!(input, x)))
    for i in eachindex(curvature)
        add_row!(out, G, i, curvature[i] * multiply_row(G, i, x))
    end
    return project!(out .*= scale, basis)
end

"Solve `(∇²f + G' diag(curvature) G) x = r` along the equalities. Returns whether that succeeded."
function solve_scaled!(
    x::Vector{Float64},
    hessian::BarrierHessian,
    system::LinearSystem{Float64},
    r::Vector{Float64},
    accuracy::Float64,
)
    (; scale, basis, target) = rescale!(hessian)
    factored = factorise!(system, hessian)
    solved = solve_system!(x, system, hessian, project!(target .= scale .* r, basis), accuracy)
    project!(x .*= scale, hessian.Q)
    return factored && solved
end
