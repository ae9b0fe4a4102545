"""The errors for a framework that is not installed, and for what is not supported in one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Name the extra if one of the imports in this block is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        missing = str(error.name).partition(".")[0]
        raise ModuleNotFoundError(
            f"pcd.integrations.{extra} needs {missing}; install it with "
            f'pip install "pcd-harness[{extra}]"',
            name=error.name,
        ) from error


def refuse(what: str, instead: str = "use one device or DDP") -> NoReturn:
    """Raise for a set-up in which the optimizer would not get PCD's direction."""
    raise NotImplementedError(f"pcd.integrations does not support {what}; {instead}")
