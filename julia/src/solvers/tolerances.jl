# The named thresholds by which the solvers tell a result from rounding error. A constant that only
# tunes speed stands beside its method, and so does a safety factor that one formula alone uses.

# The line search and the driver

"Armijo's condition asks for this share of the decrease that the slope promises."
const SUFFICIENT_DECREASE = 1.0e-4
"A line search gives up after this many halvings of the step."
const MOST_HALVINGS = 60
"A step makes progress if the error bound falls below this share of the least one so far."
const PROGRESS = 0.9
"A sample is `STALLED` after this many steps in a row without progress."
const MOST_IDLE_STEPS = 4

"The rounding error of an objective whose value is `f`."
objective_rounding(f::T) where {T} = 8 * eps(T) * (1 + abs(f))

# The reverse pass

"Training at this `tol` or above reuses the last Cholesky factor of the forward pass."
const LOOSE_TOLERANCE = 1.0e-4
"The relative residual at which conjugate gradients stop in training, without and with constraints."
const TRAINING_ACCURACY = (free = 1.0e-3, constrained = 1.0e-4)

"The relative residual at which conjugate gradients stop outside training."
full_accuracy(::Type{T}) where {T} = eps(T)^T(0.75)

# Feasible regions

"A value that should be zero keeps the rounding error of this share of the whole vector's length."
const LEAST_SHARE = 1.0e-8
"A variable below this size is what rounding has left of zero."
const NEGLIGIBLE = 1.0e-22
"A constraint with less room than this is an equality to the barrier, whose force would be noise."
const THIN = 3.0e-10
"The centre is at most this far from the feasible point that is nearest to zero."
const FARTHEST_CENTRE = 100.0
"A point this many times further from zero than any bound has lost the bounds to rounding."
const HOPELESS_DISTANCE = 1.0e7
"A bound this far from the centre exerts no force that Float64 could show, and would overflow."
const DISTANT_BOUND = 1.0e100
"A side whose weight is below this share of the largest takes no part in a proof of infeasibility."
const FAINT_WEIGHT = 1.0e-10
"A constraint of degree two that is missed by this share of its terms is left to its tangent."
const NEARLY_FEASIBLE = 1.0e-6
"A proof under such constraints excludes every point up to this many times the variables' sizes."
const EXCLUDED_DISTANCE = 1.0e7

# KKT systems

"Added to the energy's Hessian, a curvature this many times its own would leave few digits of it."
const STIFF = 1.0e7
"A constraint depends on others if at most this share of its normal lies in their null space."
const DEPENDENT = 1.0e-11
"The reduced program leaves its adjoint to the null-space method below this share."
const NEARLY_DEPENDENT = 1.0e-4

"A diagonal `P` is scaled to `I` unless an entry is below this share, which would hide dependence."
const LEAST_WHITENED = 1.0e-4

"The share of a sum of `n` products that is put down to rounding."
noise_share(n::Int) = 16 * sqrt(n) * eps()

# Programs that the caller states

"The relative error in the optimality conditions that the methods aim at."
const AIMED_ERROR = 2.0e-13
"The largest relative error in the optimality conditions that counts as solved."
const ACCEPTED_ERROR = 1.0e-9
"A number that was computed from larger ones inherits this share of them as its error."
const INHERITED_ERROR = 128 * eps()
"Multipliers count among the terms of a gradient up to this many times the objective's own."
const MOST_FORCE = 100.0
"A ray that meets a constraint at a smaller angle than this runs along it."
const PARALLEL = 1.0e-10
"Rounding a solution to Float32 may move it into its region by this share of its length."
const MOST_INWARD_MOVE = 1.0e-4
"A bound of this size or more that allows zero stands for infinity."
const VAST_BOUND = 1.0e19

# The interior-point method for those programs. Sizes are those of the scaled program.

"This is added to the diagonal of the KKT equations of a step, and raised if a pivot is lost."
const REGULARISATION = 1.0e-8
const MOST_REGULARISATION = 1.0e-2
const LEAST_REGULARISATION = 1.0e-16
"Singular equations keep this much, so that rounding adds little along their null space."
const SINGULAR_REGULARISATION = 1.0e-6
"A step's equations are solved to this share of the residual that it is to remove."
const STEP_ACCURACY = 1.0e-3
"The errors of a point or of multipliers that tend to zero are measured against this size."
const SMALLEST_SIZE = 1.0e-3
"The method gives up after this many steps, after this many without progress, or at so short a one."
const MOST_INTERIOR_STEPS = 200
const MOST_IDLE_INTERIOR_STEPS = (early = 40, late = 6)
const SHORTEST_INTERIOR_STEP = 1.0e-8
"The equations are suspected to be singular after this many steps lag, and again after this many more."
const LAGGING_STEPS = (first = 2, later = 10)
"Polishing is first tried at this relative error, and again whenever that has shrunk by this factor."
const FIRST_POLISH = (linear = 1.0e-4, conic = 1.0e-2, refutation = 1.0e-2)
const POLISH_INTERVAL = 1.0e-2
"The interior-point method stops at this relative error."
const LAST_POLISH = 1.0e-13
"The largest relative error that counts as solved where no polishing succeeds."
const UNPOLISHED_ERROR = 1.0e-7
"A proof of infeasibility must exclude every point up to this many times the variables' sizes."
const PROVED_DISTANCE = 1.0e7

# The thesis's piecewise programs

"A plane's violation below this share of its terms is rounding."
const PLANE_FEASIBILITY = 1.0e-13

"Two planes whose heights differ by less than this share of their terms are tied."
tie_tolerance(::Type{Float32}) = 1.0e-6
tie_tolerance(::Type{Float64}) = 1.0e-11
