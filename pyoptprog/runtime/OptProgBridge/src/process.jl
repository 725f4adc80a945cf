# What the runtime asks about, or does to, the Julia process as a whole.

const FLUX = Base.PkgId(Base.UUID("587475ba-b771-5e3f-ad9e-33799f191a9c"), "Flux")

"Bind to the running Python and to `package`, and return the address of `call` in decimal."
function connect(package::Module, library::UInt, objects::UInt)
    PACKAGE[] = package
    bind_python(Ptr{Cvoid}(library), PyPtr(objects))
    invokelatest(invokelatest(getglobal, package, :supervise), @cfunction(should_stop, Bool, ()))
    return string(UInt(@cfunction(call, PyPtr, (PyPtr, PyPtr))))
end

ready() = nothing

"Lend Julia's first thread to tasks and the event loop, for ever."
function serve()
    while true
        try
            wait(Condition())
        catch exception
            # Julia aims a Ctrl-C that reaches its own listener at this thread.
            exception isa InterruptException || rethrow()
        end
    end
end

# OptProg's own threads call BLAS, so threads inside BLAS would only compete with them.
single_threaded_blas() = (BLAS.set_num_threads(1); nothing)

flux_available() = Base.locate_package(FLUX) !== nothing
load(name::String) = (Base.require(Main, Symbol(name)); nothing)
load_flux() = (Base.require(FLUX); nothing)

"What is left of Julia's exit when its threads and its event loop are not torn down."
function finish()
    Base._atexit(Cint(0))
    isopen(stdout) && flush(stdout)
    isopen(stderr) && flush(stderr)
    return nothing
end

function info()
    return (
        julia = string(VERSION),
        threads = Threads.nthreads(),
        blas = join([basename(library.libname) for library in BLAS.get_config().loaded_libs], ", "),
        blas_threads = BLAS.get_num_threads(),
    )
end
