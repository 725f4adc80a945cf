# The entry points for `solve_qp`. The request's `"data"` and `"gradients"` are each a
# `QuadraticData`. Its `"cones"` are the sizes of the second-order cones, and then the number of
# exponential ones.

function quadratic_data(arrays::Named, request::Named)
    matrix(name::String) = arrays[name]::Matrix{Float64}
    P, A = arrays["P"]::Array{Float64, 3}, arrays["A"]::Array{Float64, 3}
    coordinates(name::String) = get(arrays, name, OptProg.DENSE)::OptProg.Coordinates
    sizes = get(request, "cones", nothing)::Union{Nothing, Vector{Int}}
    cones = sizes === nothing ? OptProg.NO_CONES : OptProg.ConeSizes(sizes[1:(end - 1)], sizes[end])
    stored = coordinates("P_coordinates"), coordinates("A_coordinates")
    return QuadraticData(P, matrix("q"), A, matrix("lower"), matrix("upper"), stored..., cones)
end

"""
Call `action` with the request's batch. If that takes the sparse route, and the request does not say
that its `"sparse_part"` is loaded, the result is `nothing`, and the caller asks again.
"""
function on_batch(action::F, request::Named) where {F}
    data = quadratic_data(request["data"]::Named, request)
    smoothing = request["smoothing"]::Float64
    count = request["samples"]::Int
    narrow = request["narrow"]::Bool
    relative = request["errors"]::Vector{Float64}
    errors = RelativeErrors(ntuple(k -> relative[k], fieldcount(RelativeErrors))...)
    renew(@nospecialize(kept)) = kept === nothing ? PreparedQuadratic(; smoothing) : kept
    return with_kept(renew, request["key"]::String) do prepared
        keys = OptProg.conic_keys(prepared::PreparedQuadratic, data, count, request["duals"]::Bool)
        keys === nothing || request["sparse_part"]::Bool || return nothing
        batch = invokelatest(OptProg.routed_batch, prepared, keys, data, count, errors, narrow)
        on_threads(() -> invokelatest(action, batch), request)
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
    gradients = quadratic_data(request["gradients"]::Named, request)
    state = request["state"]::Matrix{Float64}
    dY = request["dy"]::Matrix{Float64}
    return on_batch(request) do batch
        OptProg.pullback!(gradients, batch, state, dY)
        true
    end
end
