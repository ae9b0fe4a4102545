"""What must be the same for two runs to be parts of one campaign."""

import hashlib
import inspect
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from pcd_testing import Target, load_targets

from ._chunk import Campaign

_HARNESS = ("pcd_reference", "pcd_testing", "pcd_fuzz")


def settings(campaign: Campaign) -> dict[str, Any]:
    """The choices that the user made, as JSON."""
    plan = campaign.plan
    return {
        "targets": [f"{one.kind} {one.name} on {one.device}" for one in plan.targets],
        "seed": plan.seed,
        "dtypes": list(plan.dtypes),
        "families": list(plan.families),
        "search": campaign.search,
    }


def code(targets: tuple[Target, ...]) -> dict[str, str]:
    """A digest of the harness's source and of each target's. It loads them, so call it in a worker.

    A target's source is the package that defines it, or its one file.
    """
    load_targets(targets)
    digests = {"the harness": _digest(_HARNESS)}
    for target in targets:
        loaded = target.load()
        place = target.source.rpartition(":")[0] if isinstance(target.source, str) else ""
        homes = [place, getattr(inspect.unwrap(loaded), "__module__", None) or ""]
        digests[target.name] = _digest(home.partition(".")[0] for home in homes)
    return digests


def _digest(modules: Iterable[str]) -> str:
    return hashlib.sha256(b"".join(map(_source, dict.fromkeys(modules)))).hexdigest()[:16]


@cache
def _source(module: str) -> bytes:
    location = getattr(sys.modules.get(module), "__file__", None)
    if location is None:
        return b""
    file, digest = Path(location), hashlib.sha256()
    for part in sorted(file.parent.rglob("*.py")) if file.name == "__init__.py" else [file]:
        digest.update(part.read_bytes() if part.is_file() else b"")
    return digest.digest()
