"""What a target is held to, where that is less than the whole contract."""

import math
from dataclasses import dataclass

from .case import Case

SCOPES = ("all", "ordinary")


@dataclass(frozen=True)
class Claim:
    """The default is the whole contract, at the pass mark."""

    rtol: float = 0.0
    """An answer this near the right one passes every numeric check."""
    scope: str = "all"
    """`ordinary` is only such input as training brings."""
    max_objectives: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.rtol, (int, float)) and 0 <= self.rtol < math.inf):
            raise ValueError(f"rtol must be a finite number ≥ 0; got {self.rtol!r}")
        if self.scope not in SCOPES:
            raise ValueError(f"scope must be {' or '.join(SCOPES)}; got {self.scope!r}")
        most = self.max_objectives
        if most is not None and not (isinstance(most, int) and most >= 2):
            raise ValueError(f"max_objectives must be a whole number, 2 or more; got {most!r}")

    def takes(self, objectives: int) -> bool:
        """Whether the target may be given this many objectives."""
        return self.max_objectives is None or objectives <= self.max_objectives

    def covers(self, case: Case) -> bool:
        """Whether the target may be given this case."""
        fits = self.max_objectives is None or case.objectives <= self.max_objectives
        return fits and (self.scope == "all" or case.ordinary)

    def __str__(self) -> str:
        """The options that make the claim."""
        options = {
            f"--scope {self.scope}": self.scope != "all",
            f"--max-objectives {self.max_objectives}": self.max_objectives,
            f"--rtol {self.rtol:g}": self.rtol,
        }
        return " ".join(option for option, given in options.items() if given)
