# The entry points for `solve_qp`. The request's `"data"` and `"gradients"` are each a
# `QuadraticData`.

function quadratic_data(arrays::Named)
    matrix(name::String) = arrays[name]::Matrix{Float64}
    P, A = arrays["P"]::Array{Float64, 3}, arrays["A"]::Array{Float64, 3}
    return QuadraticData(P, matrix("q"), A, matrix("lower"), matrix("upper"))
end

function on_batch(action::F, request::Named) where {F}
    data = quadratic_data(request["data"]::Named)
    smoothing = request["smoothing"]::Float64
    count = request["samples"]::Int
    narrow = request["narrow"]::Bool
    relative = request["errors"]::Vector{Float64}
    errors = RelativeErrors(ntuple(k -> relative[k], fieldcount(RelativeErrors))...)
    renew(@nospecialize(kept)) = kept === nothing ? PreparedQuadratic(smoothing) : kept
    return with_kept(renew, request["key"]::String) do prepared
        batch = QuadraticBatch(prepared::PreparedQuadratic, data, count, errors, narrow)
        on_threads(() -> action(batch), request)
    end
end

"""
A solution's `"y"`, `"status"` and `"state"`, and its other arrays if the request asks for `"all"`.
Or the first `"sample"` whose `"argument"` has a `"fault"`.
"""
function solve_qp(request::Named)
    return on_batch(request) do batch
        solution = OptProg.solve(batch)
        fault = OptProg.first_fault(batch)
        if fault !== nothing
            return Named("sample" => fault[1] - 1, "argument" => fault[2], "fault" => fault[3])
        end
        (; y, status, state) = solution
        found = Named("y" => y, "status" => map(UInt8, status), "state" => state)
        request["all"]::Bool || return found
        for name in (:ray, :objective, :primal_residual, :dual_residual, :gap, :iterations)
            found[String(name)] = getfield(solution, name)
        end
        found
    end
end

function pullback_qp(request::Named)
    gradients = quadratic_data(request["gradients"]::Named)
    state = request["state"]::Matrix{Float64}
    dY = request["dy"]::Matrix{Float64}
    on_batch(batch -> OptProg.pullback!(gradients, batch, state, dY), request)
    return nothing
end
