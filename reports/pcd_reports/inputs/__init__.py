"""The reader behind `pcd explain` and `pcd verify --input`."""

from ._read import read_input, read_state
from ._recording import Entry, InputError, Recording, State

__all__ = ["Entry", "InputError", "Recording", "State", "read_input", "read_state"]
