"""What must be the same for two runs to be parts of one campaign."""

import hashlib
import sys
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from pcd_testing import Target
from pcd_testing.core import additions
from pcd_testing.core.loading import root_of

from ._chunk import Campaign

_BY_VERSION = ("cvxpy", "llvmlite", "numba", "numpy", "scipy", "sympy", "torch")
"""These have thousands of modules, and a release number that stands for them all."""


class Source(NamedTuple):
    """A module's file, and a digest of it. A large library has no file here, but a version."""

    digest: str
    file: str = ""


def settings(campaign: Campaign) -> dict[str, Any]:
    """The choices that the user made, as JSON."""
    plan = campaign.plan
    plugins = sorted(_digest(getattr(one, "__file__", None) or "") for one in additions.modules())
    return {
        "targets": [
            f"{one.role} {one.name} on {one.device} {one.claim}".strip() for one in plan.targets
        ],
        "seed": plan.seed,
        "dtypes": list(plan.dtypes),
        "families": list(plan.families),
        "search": campaign.search,
    } | ({"plugins": plugins} if plugins else {})


def code(targets: tuple[Target, ...], earlier: Mapping[str, Source]) -> dict[str, Source]:
    """By name, every module that this worker has imported, and those that a campaign had earlier.

    After a chunk, that takes in whatever the targets import only once they are called.
    """
    files = {name: one.file for name, one in earlier.items() if one.file}
    modules = dict(sys.modules)
    # Two targets' modules may share their names, so those from a path are listed with their target.
    for source in (one.source for one in targets):
        if not isinstance(source, str) or not (root := root_of(source)):
            continue
        own = root.modules()
        taken = set(map(id, own.values()))
        modules = {name: one for name, one in modules.items() if id(one) not in taken}
        modules |= {f"{name} for {source}": one for name, one in own.items()}
    for name, module in modules.items():
        library = name.partition(".")[0]
        if library not in sys.stdlib_module_names and library not in _BY_VERSION:
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and not name.startswith("__"):
                files[name] = file
    found = {name: Source(_digest(file), file) for name, file in files.items()}
    return found | _versions()


@cache
def _versions() -> dict[str, Source]:
    return {
        name: Source(one.version)
        for name in _BY_VERSION
        for one in metadata.distributions(name=name)
    }


@cache
def _digest(file: str) -> str:
    """It is taken once, since a module stays as it was imported."""
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()[:16] if Path(file).is_file() else ""
