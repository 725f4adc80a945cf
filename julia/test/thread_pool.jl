@testset "a team does each item once, and passes a failure on" begin
    counts = zeros(Int, 101)
    OptProg.with_team(4) do team
        for _ in 1:200
            OptProg.parallel((subject, item, _) -> subject[item] += 1, team, counts, 97, 4)
        end
        @test_throws BoundsError OptProg.parallel((s, item, _) -> s[item], team, counts, 102)
    end
    @test all(==(200), counts)
end
