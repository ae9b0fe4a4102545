"""The public face of an engine."""

from typing import Any

from pcd._arguments import Tau
from pcd._engine import Engine
from pcd._step import Step


class Tunable:
    """The settings and diagnostics that every form of PCD shows."""

    _engine: Engine

    @property
    def tau(self) -> Any:
        """The progress that each secondary is owed: a float, or a tuple with one for each."""
        return self._engine.tau

    @tau.setter
    def tau(self, value: Tau) -> None:
        self._engine.configure(value, self.beta, self.eps, self.primary)

    @property
    def beta(self) -> float:
        """The decay of the moving average of squared norms."""
        return self._engine.beta

    @beta.setter
    def beta(self, value: float) -> None:
        self._engine.configure(self.tau, value, self.eps, self.primary)

    @property
    def eps(self) -> float:
        """What is added to the average under the root."""
        return self._engine.eps

    @eps.setter
    def eps(self, value: float) -> None:
        self._engine.configure(self.tau, self.beta, value, self.primary)

    @property
    def primary(self) -> int:
        """The index of the primary objective."""
        return self._engine.primary

    @primary.setter
    def primary(self, value: int) -> None:
        self._engine.configure(self.tau, self.beta, self.eps, value)

    @property
    def last_step(self) -> Step | None:
        """What the last step found. None before the first, and after a reset or a load."""
        return self._engine.last_step

    def reset(self) -> None:
        """Clear the moving average."""
        self._engine.reset()

    def __repr__(self) -> str:
        primary = f", primary={self.primary}" if self.primary else ""
        return f"{self}(tau={self.tau!r}, beta={self.beta!r}, eps={self.eps!r}{primary})"

    def __str__(self) -> str:
        return type(self).__name__
