"""Families whose cases are too dear to leave to chance. A plan keeps places for them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import partial
from random import Random
from typing import NamedTuple

from .case import Case
from .registry import FAMILIES, Family, family

_Draw = Callable[[Random, str, int], Case]


@dataclass(frozen=True)
class ScheduledFamily(Family):
    """A family with numbered variants, each of which a thorough plan draws once early on."""

    variants: int
    draw_variant: _Draw


class Slot(NamedTuple):
    """A place that a plan keeps for one variant of a family."""

    family: ScheduledFamily
    variant: int

    def draw(self, rng: Random, dtype: str) -> Case:
        """One case of the variant."""
        draw = partial(_draw, self.family.draw_variant, [self.variant])
        return replace(self.family, draw=draw)(rng, dtype)


def scheduled(*kinds: str, variants: int, band: bool = False) -> Callable[[_Draw], _Draw]:
    """Like `family`, for a function that also takes the number of a variant."""

    def enter(draw: _Draw) -> _Draw:
        family(*kinds, weight=0, band=band, slow=True)(draw)  # type: ignore[type-var]
        plain = FAMILIES[draw.__name__.replace("_", "-")]
        values = {column.name: getattr(plain, column.name) for column in fields(plain)}
        values["draw"] = partial(_draw, draw, list(range(variants)))
        FAMILIES[plain.name] = ScheduledFamily(**values, variants=variants, draw_variant=draw)
        return draw

    return enter


def _draw(draw: _Draw, variants: list[int], rng: Random, dtype: str) -> Case:
    return draw(rng, dtype, rng.choice(variants))


def slots_of(families: Iterable[Family]) -> list[Slot]:
    """A slot for every variant, with each family spread evenly among the others."""
    slots = [
        Slot(one, variant)
        for one in families
        if isinstance(one, ScheduledFamily)
        for variant in range(one.variants)
    ]
    return sorted(slots, key=lambda slot: (slot.variant + 0.5) / slot.family.variants)
