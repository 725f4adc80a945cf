"""
    f = (y + z)' A (y + z) / 2

Under constraints, the allowed point that is nearest to `-z` in the metric `A`. That must be
symmetric, with no eigenvalue below 1.
"""
struct Projection <: Program end

function examples(::Type{Projection})
    example = Constrained(Projection(), [1.0 0.0]; upper = 1, varying = [true false], barrier = 0)
    return Program[example]
end

energy(::Projection, workspace::Workspace) = DistanceEnergy(workspace)
