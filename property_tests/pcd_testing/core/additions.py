"""The methods, checks and families that a user has registered, on their way to a worker."""

import pickle
import sys
from collections.abc import Iterator
from functools import partial
from types import ModuleType
from typing import Any

import cloudpickle

from .registry import CHECKS, FAMILIES
from .target import METHODS

_CATALOGUES: tuple[dict[str, Any], ...] = (METHODS, CHECKS, FAMILIES)


def _foreign_modules(entry: Any) -> Iterator[str]:
    """The modules outside this package that hold an entry's code."""
    parts = [getattr(entry, name, None) for name in ("draw", "case", "targets")]
    parts += [*getattr(entry, "rules", {}).values(), *getattr(entry, "trials", {}).values()]
    for part in parts:
        module = getattr(part.func if isinstance(part, partial) else part, "__module__", None)
        if module and module.partition(".")[0] not in ("pcd_testing", "builtins"):
            yield module


def modules() -> list[ModuleType]:
    """The modules that hold the additions' code."""
    entries = (entry for catalogue in _CATALOGUES for entry in catalogue.values())
    names = {name for entry in entries for name in _foreign_modules(entry)}
    return [sys.modules[name] for name in names if name in sys.modules]


def dumps(job: object) -> bytes:
    """Pickle a job, after the additions.

    Their code goes by value, since a worker may be unable to import a script or a test module.
    """
    added = [
        {name: entry for name, entry in catalogue.items() if any(_foreign_modules(entry))}
        for catalogue in _CATALOGUES
    ]
    if not any(added):
        return pickle.dumps((added, job))
    by_value = cloudpickle.list_registry_pickle_by_value()
    registered = [module for module in modules() if module.__name__ not in by_value]
    for module in registered:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps((added, job)))
    finally:
        for module in registered:
            cloudpickle.unregister_pickle_by_value(module)


def loads(data: bytes) -> Any:
    """Register the additions that came with a job, and return the job."""
    added, job = pickle.loads(data)
    for catalogue, entries in zip(_CATALOGUES, added, strict=True):
        catalogue.update(entries)
    return job
