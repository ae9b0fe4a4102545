"""What the reader returns, and how much it accepts."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from pcd_testing import Case

Floats = NDArray[np.float64]

MAX_FILE_BYTES = 2**31
MAX_NUMBERS = 2**28
MAX_ROWS = 512
MAX_STEPS = 100_000
MAX_LINES = 200_000


class InputError(ValueError):
    """A file that cannot be read. The message names the place and the cause."""


class SavedState(NamedTuple):
    """The running averages of squared norms, mantissa·2^exponent per row, after `count` steps."""

    count: int  # type: ignore[assignment]
    mantissa: Floats
    exponent: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class SavedStep:
    """One step. A setting is None unless the file has it; `state` is that before the step.

    Where the file holds a Gramian, `rows` are vectors that have it as their inner products.
    `status` is what training recorded, and `dtype` is given where it changes between steps.
    """

    rows: Floats
    tau: float | tuple[float, ...] | None = None
    beta: float | None = None
    eps: float | None = None
    primary: int | None = None
    state: SavedState | None = None
    gramian: Floats | None = None
    status: str | None = None
    dtype: str | None = None


@dataclass(frozen=True, eq=False)
class Recording:
    """The steps of a file, in order.

    `dtype` holds every entry of the rows exactly. `resolution` is the dtype that the gradients
    were computed in, which is coarser for a Gramian or a recorded training step. `kind` is "qp"
    where the file asks for the bare QP, without normalisation. `notes` tell what was left out.
    `case` is the harness's own case where the file holds one; one for COSMOS has no steps.
    """

    steps: list[SavedStep]
    dtype: str
    resolution: str
    names: list[str] | None = None
    kind: Literal["jacobian", "gramian", "training", "qp", "cosmos"] = "jacobian"
    source: str = ""
    notes: tuple[str, ...] = ()
    case: "Case | None" = None


def check_count(count: int) -> None:
    """Refuse more numbers than the limit, before any memory is spent on them."""
    if count > MAX_NUMBERS:
        raise InputError(f"holds {count:,} numbers, and the limit is {MAX_NUMBERS:,}")


def too_many_rows(count: str) -> InputError:
    """Return the error for a matrix that is too tall, which is most often on its side."""
    return InputError(
        f"has {count} rows, and the limit is {MAX_ROWS:,}, one per objective. "
        "If the objectives are the columns, pass --transpose"
    )


def quote(value: object) -> str:
    """Return a short, printable form of something from a user's file."""
    text = " ".join(repr(value).split()) if not isinstance(value, str) else repr(value[:80])
    return text if len(text) <= 50 else text[:47] + "..."


def counted(count: int, noun: str) -> str:
    """Return "1 row" or "3 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
