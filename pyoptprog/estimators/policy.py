"""The reinforcement-learning proposal of section 5.3 of the thesis."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NoReturn

from pyoptprog.estimators.classifier import ProgramClassifier
from pyoptprog.programs import validation
from pyoptprog.programs.base import Program, Shapes, affine_shapes


@dataclass(repr=False, eq=False)
class Policy(Program):
    """A policy's greedy rollout, in the form that the trainer takes. It has no reverse rule."""

    units: int
    steps: int
    step_size: float
    rollouts: int
    entropy: float

    def check(self) -> None:
        validation.check_count("units", self.units, 1, validation.MAX_TERMS)
        validation.check_count("steps", self.steps, 1, 1000)
        validation.check_count("rollouts", self.rollouts, 2, 1000)
        validation.check_number("step_size", self.step_size)
        validation.check_number("entropy", self.entropy, zero=True)

    def shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        units = int(self.units)
        actions = 2 * n_outputs
        probabilities = int(self.steps) * int(self.rollouts) * actions
        validation.check_count("steps × rollouts × actions", probabilities, 1, 10**7)
        return affine_shapes(units, n_outputs, n_inputs) | {"W": (units, actions), "c": (actions,)}

    def julia_fields(self, n_outputs: int) -> dict[str, Any]:
        return {
            "steps": int(self.steps),
            "step_size": float(self.step_size),
            "rollouts": int(self.rollouts),
            "entropy": float(self.entropy),
        }


@dataclass(repr=False, eq=False)
class PolicyClassifier(ProgramClassifier):
    """A classifier whose logits `y` are built by discrete steps, which a learned policy chooses.

    From `y = 0`, each action raises or lowers one logit. Training draws actions, rewards a rollout
    by how well its last `y` fits the label, and follows the policy gradient with a baseline.
    Prediction takes the likeliest action at each step.

    Parameters
    ----------
    units : the hidden ReLU units of the policy, which sees the input and `y`.
    steps, step_size : the number of actions in a rollout, and how far each moves a logit.
    rollouts : how many each training sample gets. One's baseline is the others' mean reward.
    entropy : the weight of a reward for indecision, which keeps the policy exploring.

    The other options and the attributes are as in `ProgramClassifier`.
    """

    units: int = 200
    _: KW_ONLY
    steps: int = 3
    step_size: float = 1.5
    rollouts: int = 8
    entropy: float = 0.3

    # A policy does not take these options of a classifier.
    program: None = field(default=None, init=False)
    monotonic_cst: None = field(default=None, init=False)
    optimizer: str = field(default="adam", init=False)
    label_smoothing: None = field(default=None, init=False)
    tol: None = field(default=None, init=False)
    engine: str = field(default="native", init=False)

    def sensitivity(self, X: Any) -> NoReturn:
        raise ValueError("a policy takes discrete steps, so its predictions have no derivative")

    def _given_program(self) -> Program:
        return Policy(self.units, self.steps, self.step_size, self.rollouts, self.entropy)
