"""Faults that need two conditions at once, which no family aims at. They are for the search."""

import numpy as np

from .correct import Rows


class ShortDirectionVanishesOnceRunning(Rows):
    def vanishes(self, length, terms, demands, u):
        short = self.count > 1 and not demands.any() and length < 1e-3 * terms
        return short or super().vanishes(length, terms, demands, u)


class NearlyDependentRowDropped(Rows):
    """Drops the last secondary where it is nearly, not exactly, a mix of several others."""

    def project(self, goal, units, demands, u):
        if 2 < len(units) < units.shape[1] and units.any(axis=1).all():
            apart = np.abs(np.triu(units @ units.T, 1)).max() < 0.99
            mix = np.linalg.lstsq(units[:-1].T, units[-1])[0]
            gap = np.linalg.norm(mix @ units[:-1] - units[-1])
            if apart and (mix > 0).all() and 32 * u < gap < 1e-3:
                return super().project(goal, units[:-1], demands[:-1], u)
        return super().project(goal, units, demands, u)
