# The entry points for `solve_qp`. The request's `"data"` and `"gradients"` are each a `QuadraticData`.

function quadratic_data(arrays::Named)
    matrix(name::String) = arrays[name]::Matrix{Float64}
    P, A = arrays["P"]::Array{Float64, 3}, arrays["A"]::Array{Float64, 3}
    return QuadraticData(P, matrix("q"), A, matrix("lower"), matrix("upper"))
end

function on_batch(action::F, request::Named) where {F}
    data, smoothing = quadratic_data(request["data"]::Named), request["smoothing"]::Float64
    rows, narrow = request["rows"]::Int, request["narrow"]::Bool
    relative = request["errors"]::Vector{Float64}
    errors = RelativeErrors(ntuple(k -> relative[k], fieldcount(RelativeErrors))...)
    renew(@nospecialize(kept)) = kept === nothing ? PreparedQuadratic(smoothing) : kept
    return with_kept(renew, request["key"]::String) do prepared
        on_threads(
            () -> action(QuadraticBatch(prepared::PreparedQuadratic, data, rows, errors, narrow)),
            request,
        )
    end
end

"""
A solution's `"y"`, `"status"` and `"state"`, and its other arrays if the request asks for `"all"`. Or
the first `"row"` whose `"argument"` has a `"fault"`.
"""
function solve_qp(request::Named)
    return on_batch(request) do batch
        solution, fault = OptProg.solve(batch), OptProg.first_fault(batch)
        fault === nothing ||
            return Named("row" => fault[1] - 1, "argument" => fault[2], "fault" => fault[3])
        (; y, state, status, ray, objective, primal_residual, dual_residual, gap, iterations) = solution
        found = Named("y" => y, "status" => map(UInt8, status), "state" => state)
        request["all"]::Bool || return found
        for (name, array) in pairs(
                (; ray, objective, primal_residual, dual_residual, gap, iterations),
            )
            found[String(name)] = array
        end
        found
    end
end

function pullback_qp(request::Named)
    gradients, state = quadratic_data(request["gradients"]::Named),
        request["state"]::Matrix{Float64}
    dY = request["dy"]::Matrix{Float64}
    on_batch(batch -> OptProg.pullback!(gradients, batch, state, dY), request)
    return nothing
end
