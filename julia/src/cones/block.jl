"""
All the cones of one kind in a `ConicProgram`. A block reads and writes only its own entries of the
slacks `s`, the multipliers `z` and their steps.

Near a point, the slacks follow the multipliers as `Δs = -R Δz`, with `R` positive semi-definite.
A block describes `R` by a *frame*: vectors `eₖ` and *compliances* `rₖ` with `R⁻¹ = Σ eₖ eₖ' / rₖ`.
A compliance is zero along an active constraint, and infinite along one that does nothing. In the
frames, the `ConicKKT` equations have a diagonal in place of `R`.

| method | what it does |
|---|---|
| `degree(block)` | The degree of its barrier |
| `start!(s, z, block, h)` | Set a point on the central path of weight one |
| `scale!(r, block, s, z)` | Set the frames and compliances at an interior point, with `R z = s` |
| `project!(s, z, r, block, v)` | Split `v = s - z` into complementary parts, and set the frames and compliances of that projection's derivative. Returns about how far `v` is from a point that has none |
| `load_rows!(E, block, G)` | Do the part of the next that no frame changes |
| `rotate_rows!(E, block, G)` | Write the rows `eₖ'G` of the KKT equations |
| `to_frame!(out, block, v)` | `outₖ = eₖ'v` |
| `from_frame!(Δs, Δz, block, ν, r)` | `Δz = Σ νₖ eₖ` and `Δs = -R Δz` |
| `aim!(d, block, s, z, Δs, Δz, μ)` | The `d` with which `Δs = -d - R Δz` aims at the central path of weight `μ`, corrected by the given steps |
| `longest_step(block, s, z, Δs, Δz, α)` | The longest step, up to `α`, that keeps `s` and `z` in their cones |
| `each_cone(f, block)` | Call `f` with the range of each cone whose rows must share one scale |

`to_frame!` and `from_frame!` begin with a copy that treats every constraint as linear, so a block
need only overwrite its own entries.
"""
abstract type ConeBlock end

"The compliance that stands for infinity."
const SLACK_COMPLIANCE = 1.0e40

"""
The cones that follow the linear constraints of a program: the size of each second-order cone, and
then the number of exponential cones.
"""
struct ConeSizes
    second_order::Vector{Int}
    exponential::Int
end

const NO_CONES = ConeSizes(Int[], 0)

"The number of constraints that the cones take."
row_count(cones::ConeSizes) = sum(cones.second_order) + 3 * cones.exponential
