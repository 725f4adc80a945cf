"""
The Julia side of `pyoptprog.runtime.call`, loaded through juliacall.

It reads Python objects through Python's stable C interface instead of depending on PythonCall.jl,
whose conversions are slower and, unless precompiled, take seconds to compile in every process.
Precompiling them starts a second interpreter, which fails where Python has no shared library.
`scripts/benchmarks/bridge.py` measures both.
"""
module OptProgBridge

using Base.Libc.Libdl: dlsym
using LinearAlgebra: BLAS

include("python.jl")
include("arguments.jl")
include("results.jl")
include("interrupts.jl")
include("call.jl")
include("process.jl")
include("precompile.jl")

end
