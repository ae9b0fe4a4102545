"""The checks on PCD. Importing a module enters its checks, in this order."""

# isort: off
from . import answers, properties, state, interface, habits, solver  # noqa: F401
