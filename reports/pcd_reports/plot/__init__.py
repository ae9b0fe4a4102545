"""The interactive plotter behind `pcd plot`."""

from ._server import PlotServer

__all__ = ["PlotServer"]
