# Short vectors that map to the processor's registers. LLVM splits a `Vec` that is wider than a
# register, so the same source serves every processor.

const Float = Union{Float32, Float64}

"""
The SIMD width, fixed when the package is compiled. `PYOPTPROG_REGISTER_BITS` overrides it.
Code for a named target may run on any processor of that target, so it does not count on AVX-512.
"""
const REGISTER_BYTES = let cpu = Base.BinaryPlatforms.CPUID
    forced = get(ENV, "PYOPTPROG_REGISTER_BITS", "")
    if !isempty(forced)
        forced in ("128", "256", "512") ||
            error("PYOPTPROG_REGISTER_BITS must be 128, 256 or 512, not $forced")
        parse(Int, forced) ÷ 8
    elseif Sys.ARCH !== :x86_64 || !cpu.test_cpu_feature(cpu.JL_X86_avx)
        16
    else
        native = unsafe_string(Base.JLOptions().cpu_target) == "native"
        native && cpu.test_cpu_feature(cpu.JL_X86_avx512f) ? 64 : 32
    end
end

"The number of SIMD registers, which a tile's accumulators and operands must fit in."
const REGISTERS = REGISTER_BYTES == 64 || Sys.ARCH === :aarch64 ? 32 : 16

register_bits() = 8 * REGISTER_BYTES

"The number of `T` in one register."
width(::Type{T}) where {T} = REGISTER_BYTES ÷ sizeof(T)

"`count` rounded up to whole registers. Kernels take arrays whose columns are padded with zeros."
padded(::Type{T}, count::Int) where {T} = cld(count, width(T)) * width(T)

"The body of a generated function that is always inlined. `@inline` would mark only its generator."
inlined(body) = Expr(:block, Expr(:meta, :inline), body)

const Register{N, T} = NTuple{N, VecElement{T}}

struct Vec{N, T}
    data::Register{N, T}
end

@inline Vec{N, T}(x::Real) where {N, T} = Vec{N, T}(ntuple(Returns(VecElement(T(x))), Val(N)))
@inline Base.zero(::Type{Vec{N, T}}) where {N, T} = Vec{N, T}(0)
@inline Base.zero(::V) where {V <: Vec} = zero(V)

"Call LLVM `code` on the vectors `names`. In it, F, I and M are the float, integer and mask types."
function instructions(code::String, N::Int, T::Type, names::Symbol...; result = Register{N, T})
    float, bits = T === Float32 ? ("float", 32) : ("double", 64)
    text = replace(code, "F" => "<$N x $float>", "I" => "<$N x i$bits>", "M" => "<$N x i1>")
    types = Tuple{(Register{N, T} for _ in names)...}
    call = :(Base.llvmcall($text, $result, $types, $((:($name.data) for name in names)...)))
    return inlined(result <: Tuple ? :(Vec($call)) : call)
end

for (f, name) in ((:+, "fadd"), (:-, "fsub"), (:*, "fmul"), (:/, "fdiv"))
    code = "%r = $name F %0, %1\nret F %r"
    @eval @generated function Base.$f(a::Vec{N, T}, b::Vec{N, T}) where {N, T}
        return instructions($code, N, T, :a, :b)
    end
end

@generated function Base.muladd(a::Vec{N, T}, b::Vec{N, T}, c::Vec{N, T}) where {N, T}
    code = "%p = fmul contract F %0, %1\n%r = fadd contract F %p, %2\nret F %r"
    return instructions(code, N, T, :a, :b, :c)
end

"`a < b ? c : d` in each lane."
@generated function if_less(a::V, b::V, c::V, d::V) where {N, T, V <: Vec{N, T}}
    code = "%m = fcmp olt F %0, %1\n%r = select M %m, F %2, F %3\nret F %r"
    return instructions(code, N, T, :a, :b, :c, :d)
end

"A bit mask of the lanes that are not zero."
@generated function nonzero_bits(a::Vec{N, T}) where {N, T}
    code = "%m = fcmp une F %0, zeroinitializer\n%b = bitcast M %m to i$N\n"
    code *= "%r = zext i$N %b to i64\nret i64 %r"
    return instructions(code, N, T, :a; result = UInt64)
end

"Shift the low bits of each lane into its exponent."
@generated function low_bits_as_exponent(a::Vec{N, T}) where {N, T}
    shift = join(fill("i$(8 * sizeof(T)) $(Base.significand_bits(T))", N), ", ")
    code = "%i = bitcast F %0 to I\n%s = shl I %i, <$shift>\n%r = bitcast I %s to F\nret F %r"
    return instructions(code, N, T, :a)
end

@generated function Base.sqrt(a::Vec{N, T}) where {N, T}
    name = "llvm.sqrt.v$(N)f$(8 * sizeof(T))"
    return inlined(:(Vec(ccall($name, llvmcall, Register{$N, $T}, (Register{$N, $T},), a.data))))
end

"Alternate the lanes of the lower halves (`H = 0`) or the upper halves (`H = 1`) of `a` and `b`."
@generated function interleave(a::Vec{N, T}, b::Vec{N, T}, ::Val{H}) where {N, T, H}
    order = join(("i32 $(H * N ÷ 2 + k ÷ 2 + k % 2 * N)" for k in 0:(N - 1)), ", ")
    code = "%r = shufflevector F %0, F %1, <$N x i32> <$order>\nret F %r"
    return instructions(code, N, T, :a, :b)
end

"Add the halves of `a` until `K` lanes are left."
@generated function folded(a::Vec{N}, ::Val{K}) where {N, K}
    N == K && return :a
    half(lanes) = :(Vec(($((:(a.data[$i]) for i in lanes)...),)))
    return inlined(:(folded($(half(1:(N ÷ 2))) + $(half((N ÷ 2 + 1):N)), Val(K))))
end

@inline Base.sum(a::Vec) = folded(a, Val(1)).data[1].value

# A NaN in the first argument passes through, and one in the second does not.
@inline Base.max(a::V, b::V) where {V <: Vec} = if_less(a, b, b, a)
@inline Base.min(a::V, b::V) where {V <: Vec} = if_less(b, a, b, a)
@inline Base.:-(a::V) where {V <: Vec} = V(-0.0) - a
@inline Base.abs(a::Vec) = max(a, -a)

for f in (:+, :-, :*, :/, :max, :min)
    @eval @inline Base.$f(a::V, b::Real) where {V <: Vec} = $f(a, V(b))
    @eval @inline Base.$f(a::Real, b::V) where {V <: Vec} = $f(V(a), b)
end
@inline Base.muladd(a::V, b::Real, c::V) where {V <: Vec} = muladd(a, V(b), c)

"An index of `N` consecutive entries of a column, from `first` on. Bounds are not checked."
struct Lanes{N}
    first::Int
end

Base.length(::Lanes{N}) where {N} = N

"""
A pointer to an array's entries, and the height of its columns. After each store of a `Vec` to an
`Array`, the compiler reloads the address and size of every array. Indexing a `Raw` avoids that.
"""
struct Raw{T}
    pointer::Ptr{T}
    height::Int
end

@inline Raw(x::Array) = Raw(pointer(x), size(x, 1))

"`@raw a b body` runs `body` with the arrays `a` and `b` as `Raw`."
macro raw(arguments...)
    names, body = arguments[1:(end - 1)], last(arguments)
    bindings = Expr(:block, (:($name = Raw($name)) for name in names)...)
    return esc(:(GC.@preserve $(names...) $(Expr(:let, bindings, body))))
end

@inline function address(x::Raw{T}, i::Int, j::Int) where {T}
    return x.pointer + sizeof(T) * (i - 1 + (j - 1) * x.height)
end

"The part of `x` that begins at `x[i, j]`."
@inline shifted(x::Raw, i::Int, j::Int) = Raw(address(x, i, j), x.height)

@inline Base.getindex(x::Raw, i::Int, j::Int = 1) = unsafe_load(address(x, i, j))
@inline Base.setindex!(x::Raw, v::Real, i::Int, j::Int = 1) = unsafe_store!(address(x, i, j), v)

@inline function Base.getindex(x::Raw{T}, i::Lanes{N}, j::Int = 1) where {N, T}
    return Vec(unsafe_load(Ptr{Register{N, T}}(address(x, i.first, j))))
end

@inline function Base.setindex!(x::Raw{T}, value::Vec{N, T}, i::Lanes, j::Int = 1) where {N, T}
    return unsafe_store!(Ptr{Register{N, T}}(address(x, i.first, j)), value.data)
end

@inline Base.getindex(x::Array, i::Lanes, j::Int = 1) = @raw x x[i, j]
@inline Base.setindex!(x::Array, value::Vec, i::Lanes, j::Int = 1) = @raw x x[i, j] = value

"A padded array, or the first column of a `Raw` one."
const Padded{T} = Union{Array{T}, Raw{T}}

Base.length(x::Raw) = x.height

"Start to load the cache lines of `count` entries from `x[i, j]` on, which need not exist."
@inline function prefetch(x::Raw{T}, i::Int, j::Int, count::Int) where {T}
    first = Ptr{Int8}(address(x, i, j))
    for offset in (-Int(UInt(first) % 64)):64:(sizeof(T) * count - 1)
        line = first + offset
        ccall("llvm.prefetch", llvmcall, Cvoid, (Ref{Int8}, Int32, Int32, Int32), line, 0, 2, 1)
    end
    return nothing
end

"The lanes that cover the padded array `x`, one register each."
@inline lanes(x::Padded{T}) where {T} = (Lanes{width(T)}(i) for i in 1:width(T):length(x))

"Forbid unrolling a loop, which would run out of registers or add a branch to predict."
macro rolled(loop::Expr)
    push!(loop.args[2].args, Expr(:loopinfo, (Symbol("llvm.loop.unroll.disable"),)))
    return esc(loop)
end

const UNROLL = 4

"Call `f(lanes)` over the padded array `x`, several registers at a time to hide their latency."
@inline function each_lane(f::F, x::Padded{T}, ::Val{R} = Val(UNROLL)) where {F, T, R}
    i, W = 1, width(T)
    while i + R * W - 1 <= length(x)
        @inline f(Lanes{R * W}(i))
        i += R * W
    end
    while i <= length(x)
        @inline f(Lanes{W}(i))
        i += W
    end
    return nothing
end

"The sum of `f(lanes)` over the padded array `x`."
@inline function sum_lanes(f::F, x::Padded{T}) where {F, T}
    i, W = 1, width(T)
    total = zero(Vec{W, T})
    while i + UNROLL * W - 1 <= length(x)
        total += folded(@inline(f(Lanes{UNROLL * W}(i))), Val(W))
        i += UNROLL * W
    end
    while i <= length(x)
        total += @inline f(Lanes{W}(i))
        i += W
    end
    return sum(total)
end
