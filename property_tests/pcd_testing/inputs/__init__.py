"""The reader behind `pcd explain` and `pcd verify --input`."""

from ._cases import cases_of
from ._read import read_input, read_state
from ._recording import InputError, Recording, SavedState, SavedStep

__all__ = [
    "InputError",
    "Recording",
    "SavedState",
    "SavedStep",
    "cases_of",
    "read_input",
    "read_state",
]
