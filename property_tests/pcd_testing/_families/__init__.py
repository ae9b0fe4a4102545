"""The families of cases. Importing a module enters its families, and a seed relies on the order."""

# isort: off
from . import _shapes, _scales, _sequences, _losses  # noqa: F401

# isort: on
from ._base import FAMILIES, Family

__all__ = ["FAMILIES", "Family"]
