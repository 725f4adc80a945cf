# Python is absent while this package precompiles, so methods are listed instead of run.

precompile(connect, (Module, UInt, UInt))
precompile(load, (String,))
precompile(call, (PyPtr, PyPtr))
for action in (ready, serve, should_stop, single_threaded_blas, flux_available, finish, info)
    precompile(action, ())
end
for T in (keys(DTYPES)..., Nothing, String, Symbol, NamedTuple, Vector{Any}, Dict{String, Any})
    precompile(to_python, (T,))
end
for T in keys(DTYPES), N in 1:3
    precompile(to_python, (Array{T, N},))
end
for T in (ArgumentError, DimensionMismatch)
    precompile(raise, (T,))
end
