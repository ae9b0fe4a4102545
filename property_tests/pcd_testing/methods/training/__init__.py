"""Training with PCD: a trainer turns a model's losses into `.grad`."""

from ...core.target import Method, Target, register
from . import checks, families  # noqa: F401
from .cases import TrainingCase
from .trial import TrainerTrial


def _targets() -> dict[str, list[Target]]:
    return {"pcd": [Target("trainer", "pcd:PriorityDescent", "pcd.PriorityDescent", strict=True)]}


register(Method("training", TrainingCase, {"trainer": TrainerTrial}, _targets))
