"""Import a target from `module:name` or `path:name`."""

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from .folders import Root, locate, search_last
from .watchdog import describe, watchdog

_PEERS = ("torchjd", "daqp", "quadprog", "qpsolvers")


class TargetError(ValueError):
    """A target cannot be named or loaded."""


class Loadable:
    """Something that names a function or a class."""

    source: str | Callable[..., Any]

    @property
    def library(self) -> str:
        """The library to which its input has to be converted, if there is one."""
        return ""

    def load(self) -> Callable[..., Any]:
        """Import the function or class, once per process, or raise `TargetError`."""
        return load(self.source) if isinstance(self.source, str) else self.source

    def running(self) -> AbstractContextManager[None]:
        """Its code runs inside this, so that whatever it imports then is its own."""
        root = root_of(self.source) if isinstance(self.source, str) else None
        return root.standing_in() if root else nullcontext()


@cache
def load(source: str) -> Callable[..., Any]:
    """The callable that `source` names. The path may be a Python file or a package's folder."""
    place, _, name = source.rpartition(":")
    if not place or not name:
        raise TargetError(f"a target must be given as module:name or path:name; got {source!r}")
    try:
        with watchdog.loading():
            found: Any = import_module(place)
            for part in name.split("."):
                found = getattr(found, part)
    except (Exception, SystemExit) as error:
        cause = describe(error)
        if isinstance(error, ModuleNotFoundError) and error.name in _PEERS:
            cause += "; it comes with `pip install 'pcd-harness[peers]'`"
        raise TargetError(f"cannot load {source}: {cause}") from None
    if not callable(found):
        raise TargetError(f"cannot load {source}: it is a {type(found).__name__}, not a callable")
    return found  # type: ignore[no-any-return]


@cache
def root_of(source: str) -> Root | None:
    """Where a source is loaded from, if it is given by a path. It may raise `TargetError`."""
    if not is_path(place := source.rpartition(":")[0]):
        return None
    load(source)
    return locate(place)[0]


def is_path(place: str) -> bool:
    """Whether the first half of a source is a path, and not a module's name."""
    return place.endswith(".py") or not all(part.isidentifier() for part in place.split("."))


def import_module(place: str) -> ModuleType:
    """A bare name is a module's, so `mylib` is the installed one and `./mylib` the folder's."""
    if is_path(place):
        root, inner = locate(place)
        return root.import_module(inner)
    search_last(Path.cwd())
    return importlib.import_module(place)
