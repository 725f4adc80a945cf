using Test

for name in readdir(only(ARGS))
    include(joinpath(only(ARGS), name, "src", "$name.jl"))
end
using .MacroTools: @capture, isexpr
using .Preferences: @load_preference
using .UnsafePointers: UnsafePtr

struct Record
    count::Int32
    name::Ptr{UInt8}
    weight::Float64
end

@testset "stand-ins" begin
    matched = @capture(:(table[1, 2]), head_[indices__])
    @test (matched, head, indices) == (true, :table, [1, 2])
    matched = @capture(:(f(1)), head_[indices__])
    @test (matched, head) == (false, nothing)
    @test @capture(:(x = 1), name_Symbol = value_)
    @test !@capture(:(x.y = 1), name_Symbol = value_)
    @test !@capture(:(a + b), +(first_, second_, third_, rest__))
    matched = @capture(:(@eval "code" 1), @eval code_String rest__)
    @test (matched, code, rest) == (true, "code", [1])
    @test isexpr(:(f(x)), :ref, :call) && !isexpr(:x, :call)

    @test @load_preference("exe", "default") == "default"

    text = "name"
    records = [Record(1, pointer(text), 0.5), Record(2, C_NULL, 1.5)]
    GC.@preserve records text begin
        record = UnsafePtr(pointer(records))
        @test (record.weight[], record[2].count) == (0.5, 2)
        @test String(record.name[]) == text
        @test record.name[!] === pointer(text)
        record.count[] = 7
        @test records[1].count == 7
    end
end
