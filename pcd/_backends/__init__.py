"""The passes over the rows. A backend gives a Gramian and a weighted sum, and nothing else."""

from pcd._backends.cpu import ask_for_huge_pages
from pcd._backends.interface import Piece
from pcd._backends.rows import Rows

__all__ = ["Piece", "Rows", "ask_for_huge_pages"]
