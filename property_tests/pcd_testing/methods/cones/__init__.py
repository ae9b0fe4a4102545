"""Stateless aggregators whose output lies in the cone K = {d : gᵢ·d ≥ 0 for every i}.

They are judged on PCD's cases, of which only the rows count. Each has one file, which registers it.
"""

from . import dualproj, mgda, upgrad  # noqa: F401
