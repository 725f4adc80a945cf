"""The reinforcement-learning proposal of section 5.3 of the thesis."""

from typing import Any, NoReturn

from pyoptprog.estimators.classifier import ProgramClassifier
from pyoptprog.programs import validation
from pyoptprog.programs.base import Program, Shapes, affine_shapes


class Policy(Program):
    """The greedy play of a policy, in the form that the trainer takes. It has no reverse rule."""

    def __init__(
        self, units: int, steps: int, step_size: float, rollouts: int, entropy: float
    ) -> None:
        self.units = units
        self.steps = steps
        self.step_size = step_size
        self.rollouts = rollouts
        self.entropy = entropy

    def check(self) -> None:
        validation.check_count("units", self.units, 1, validation.MAX_TERMS)
        validation.check_count("steps", self.steps, 1, 1000)
        validation.check_count("rollouts", self.rollouts, 2, 1000)
        validation.check_number("step_size", self.step_size)
        validation.check_number("entropy", self.entropy, zero=True)

    def shapes(self, n_inputs: int, n_outputs: int) -> Shapes:
        units = int(self.units)
        actions = 2 * n_outputs
        chances = int(self.steps) * int(self.rollouts) * actions
        validation.check_count("steps × rollouts × actions", chances, 1, 10**7)
        return affine_shapes(units, n_outputs, n_inputs) | {"W": (units, actions), "c": (actions,)}

    def julia_fields(self, n_outputs: int) -> dict[str, Any]:
        return {
            "steps": int(self.steps),
            "step_size": float(self.step_size),
            "rollouts": int(self.rollouts),
            "entropy": float(self.entropy),
        }


class PolicyClassifier(ProgramClassifier):
    """A classifier whose logits `y` are built by discrete steps, which a learned policy chooses.

    From `y = 0`, each action raises or lowers one logit. Training draws actions, rewards a play by
    how well its last `y` fits the label, and follows the policy gradient with a baseline.
    Prediction takes the likeliest action at each step.

    Parameters
    ----------
    units : the hidden ReLU units of the policy, which sees the input and `y`.
    steps, step_size : the number of actions in a play, and how far each moves a logit.
    rollouts : the plays of each training sample. The others' mean reward is a play's baseline.
    entropy : the weight of a reward for indecision, which keeps the policy exploring.

    The other options and the attributes are as in `ProgramClassifier`.
    """

    def __init__(
        self,
        units: int = 200,
        *,
        steps: int = 3,
        step_size: float = 1.5,
        rollouts: int = 8,
        entropy: float = 0.3,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        schedule: str = "cosine",
        weight_decay: float | None = None,
        dropout: float | None = None,
        validation_fraction: float = 0.0,
        patience: int | None = None,
        calibrate: bool = True,
        encode: bool = False,
        ramps: bool = True,
        trials: bool = True,
        group_copies: bool = True,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self.units = units
        self.steps = steps
        self.step_size = step_size
        self.rollouts = rollouts
        self.entropy = entropy
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.weight_decay = weight_decay
        self.dropout = dropout
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.calibrate = calibrate
        self.encode = encode
        self.ramps = ramps
        self.trials = trials
        self.group_copies = group_copies
        self.verbose = verbose
        self.random_state = random_state

    # A play has a fixed number of steps, so there is no tolerance to choose.
    tol = None

    def sensitivity(self, X: Any) -> NoReturn:
        raise ValueError("a policy takes discrete steps, so its predictions have no derivative")

    def _given_program(self) -> Program:
        return Policy(self.units, self.steps, self.step_size, self.rollouts, self.entropy)
