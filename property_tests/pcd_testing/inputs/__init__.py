"""The reader behind `pcd explain` and `pcd verify --input`."""

from ._read import read_input, read_state
from ._recording import InputError, Recording, SavedState, SavedStep
from ._to_cases import cases_of

__all__ = [
    "InputError",
    "Recording",
    "SavedState",
    "SavedStep",
    "cases_of",
    "read_input",
    "read_state",
]
