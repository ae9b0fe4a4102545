"""What is judged: our own code, a peer behind an adapter, or a user's."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from ._loading import TargetError, load
from ._watch import watch

Kind = Literal["solver", "aggregator", "weighting", "scalarizer"]
KINDS: tuple[Kind, ...] = ("solver", "aggregator", "weighting", "scalarizer")


@dataclass(frozen=True)
class Target:
    """An implementation under test.

    `source` is `module:name` or `path:name`, which is how a target reaches a worker process, or
    the function or class itself where it is judged in this one. A solver is called as
    `source(gramian, tau)`. The other kinds are built, as `source(tau=…, beta=…, eps=…)` or
    `source(lambda_=…, weights=…)`, and then called with a tensor on `device`.
    """

    kind: Kind
    source: str | Callable[..., Any]
    name: str = ""
    device: str = "cpu"
    strict: bool = False
    """Hold an aggregator to the accuracy that `pcd.PCD` promises, beyond the pass mark."""
    partner: str = ""
    """For a weighting, the source of the aggregator that it should agree with."""

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise TargetError(f"kind must be one of {', '.join(KINDS)}; got {self.kind!r}")
        if not self.name:
            name = getattr(self.source, "__name__", None) or str(self.source)
            object.__setattr__(self, "name", name)

    def load(self) -> Callable[..., Any]:
        """Import the function or class, once per process, or raise `TargetError`."""
        return load(self.source) if isinstance(self.source, str) else self.source


_ADAPTERS = "pcd_testing._adapters"
BUILT_IN: dict[str, tuple[Target, ...]] = {
    "pcd": (
        Target("solver", "pcd:solve_qp", "pcd.solve_qp"),
        Target("aggregator", "pcd:PCD", "pcd.PCD", strict=True),
        Target("weighting", "pcd:PCDWeighting", "pcd.PCDWeighting", partner="pcd:PCD"),
        Target("aggregator", "pcd.backends:PortablePCD", "pcd.PCD-portable", strict=True),
        Target("scalarizer", "pcd:COSMOS", "pcd.COSMOS"),
    ),
    "torchjd": (
        Target("aggregator", "torchjd.aggregation:PCD", "torchjd.PCD"),
        Target(
            "weighting",
            "torchjd.aggregation:PCDWeighting",
            "torchjd.PCDWeighting",
            partner="torchjd.aggregation:PCD",
        ),
        Target("scalarizer", "torchjd.scalarization:COSMOS", "torchjd.COSMOS"),
    ),
    "daqp": (Target("solver", f"{_ADAPTERS}.daqp:solve", "daqp"),),
    "quadprog": (Target("solver", f"{_ADAPTERS}.quadprog:solve", "quadprog"),),
}


def built_in(name: str, device: str = "cpu") -> tuple[Target, ...]:
    """The targets of a library, such as `pcd` or `torchjd`, or one of them, such as `pcd.PCD`."""
    single = {target.name: (target,) for group in BUILT_IN.values() for target in group}
    known = BUILT_IN | single
    if name not in known:
        raise TargetError(f"target must be one of {', '.join(known)}; got {name!r}")
    return tuple(replace(target, device=device) for target in known[name])


def load_targets(targets: Iterable[Target]) -> None:
    """Raise `TargetError` for the first target that cannot be loaded."""
    for target in targets:
        if excuse := watch.begin(0, target.name):
            raise TargetError(f"cannot load {target.name}: it {excuse.got}")
        with watch.loading():
            target.load()
