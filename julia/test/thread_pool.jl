@testset "a pool does each item once, and passes a failure on" begin
    counts = zeros(Int, 101)
    OptProg.with_pool(4) do pool
        for _ in 1:200
            OptProg.parallel((subject, item, _) -> subject[item] += 1, pool, counts, 97, 4)
        end
        @test_throws BoundsError OptProg.parallel((s, item, _) -> s[item], pool, counts, 102)
    end
    @test all(==(200), counts)
end
