"""What PCD does with one step, and why: the work behind `pcd explain` and `pcd plot`."""

from ._explanation import explain
from ._json import as_json
from ._question import Overrides
from ._text import as_text, number, vector

__all__ = ["Overrides", "as_json", "as_text", "explain", "number", "vector"]
