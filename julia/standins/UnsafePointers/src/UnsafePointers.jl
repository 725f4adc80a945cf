# fatou-ignore-file discouraged-function: raw pointers are what this module is for
"A stand-in, not the package of this name: pointers to C structs as PythonCall.jl uses them."
module UnsafePointers

"""
    UnsafePtr{T}(address)
    UnsafePtr(pointer::Ptr{T})

`p.name` points to a field. `p[]` and `p[i]` load a value, wrapping it if it is itself a pointer,
and `p[!]` loads it as it is. `p[] = value` stores.
"""
struct UnsafePtr{T} <: Ref{T}
    address::Ptr{T}
    UnsafePtr{T}(address::Ptr) where {T} = new{T}(Ptr{T}(address))
end

UnsafePtr(address::Ptr{T}) where {T} = UnsafePtr{T}(address)

Base.pointer(p::UnsafePtr) = getfield(p, :address)
Base.Ptr{T}(p::UnsafePtr) where {T} = Ptr{T}(pointer(p))
Base.convert(::Type{Ptr{T}}, p::UnsafePtr) where {T} = Ptr{T}(p)
Base.unsafe_convert(::Type{Ptr{T}}, p::UnsafePtr) where {T} = Ptr{T}(p)
Base.:(==)(p::UnsafePtr, other::Ptr) = pointer(p) == other
Base.String(p::UnsafePtr{<:Union{Int8, UInt8}}) = unsafe_string(pointer(p))

@inline Base.getproperty(p::UnsafePtr, name::Symbol) = field(p, Val(name))

@generated function field(p::UnsafePtr{T}, ::Val{name}) where {T, name}
    index = Base.fieldindex(T, name)
    return :(UnsafePtr{$(fieldtype(T, index))}(pointer(p) + $(fieldoffset(T, index))))
end

wrap(value) = value
wrap(value::Ptr) = UnsafePtr(value)
wrap(value::Cstring) = UnsafePtr(pointer(value))

Base.getindex(p::UnsafePtr, index::Integer = 1) = wrap(unsafe_load(pointer(p), index))
Base.getindex(p::UnsafePtr, ::typeof(!)) = unsafe_load(pointer(p))
Base.setindex!(p::UnsafePtr, value) = unsafe_store!(pointer(p), value)

end
