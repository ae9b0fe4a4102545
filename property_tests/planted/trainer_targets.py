"""The planted trainers as targets, and the check that must catch each fault."""

from pcd_testing import Target

from . import trainer_correct, trainer_faults


def _target(cls, module):
    source = f"{module.__file__}:{cls.__name__}"
    return Target("trainer", source, cls.__name__, strict=getattr(cls, "strict", False))


_FAULTY = [
    cls
    for cls in vars(trainer_faults).values()
    if isinstance(cls, type) and trainer_faults.Faulty in cls.__mro__[1:]
]
CORRECT = {
    cls.__name__: _target(cls, trainer_correct)
    for cls in (trainer_correct.Trainer, trainer_correct.PlainPasses)
}
FAULTS = {cls.__name__: _target(cls, trainer_faults) for cls in _FAULTY}
CAUGHT_BY = {cls.__name__: cls.check for cls in _FAULTY}
