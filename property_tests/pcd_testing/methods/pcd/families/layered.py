"""Long rows, up to millions of columns, as layers of short ones.

A plan gives variant k the dtype k mod 4, so tables whose lengths are odd meet every dtype.
"""

import math
from random import Random

import numpy as np

from pcd_reference import Problem

from ....core.case import Case
from ....core.draws import chance, decades
from ....core.registry import family
from ....core.vectors import Array
from ..cases import Call, PCDCase
from ..layers import Layer, Layers, fit
from . import band, scales, shapes
from .draws import firm_tau, noise

_Design = list[tuple[Layer, float]]
"""Layers, each with its share of the rows' squared norms."""


def _deepest(length: int, narrowest: int) -> int:
    """The greatest depth at which a layer of this width fits the length."""
    return max((length // narrowest).bit_length() - 1, 0) // 2


def _dense(length: int, share: float = 1.0) -> _Design:
    """Exactly this many columns, all of about one size."""
    design, left = [], length
    while left:
        depth = _deepest(left, 16)
        width, left = divmod(left, 4**depth)
        design.append(((width, depth, 0), share * width * 4**depth / length))
    return design


def _at_the_start(rng: Random, length: int) -> _Design:
    head = rng.randint(5, 9)
    rest = [((0, 0, length - head), 0.0)] if chance(rng, 4) else _dense(length - head, 0.2)
    return [((1, 0, 0), 0.4), ((head - 1, 0, 0), 0.5), *rest]


def _at_the_end(rng: Random, length: int) -> _Design:
    return _at_the_start(rng, length)[::-1]


def _evenly(rng: Random, length: int) -> _Design:
    return _dense(length)


def _far_apart(rng: Random, length: int) -> _Design:
    """Lone entries among zeros, as an embedding has, on the multiples of powers of two."""
    design: _Design = []
    while length > 8:
        depth = min(rng.randint(0, 2), _deepest(length, 8))
        period = 1 << (length // 4**depth // 2).bit_length() - 1
        design.append(((1, depth, period - 1), rng.uniform(0.2, 1.0)))
        length -= period * 4**depth
        if len(design) == 8:
            break
    tail = min(length, 3)
    return [*design, ((0, 0, length - tail), 0.0), ((tail, 0, 0), 0.5)]


def _like_a_network(rng: Random, length: int) -> _Design:
    """Weights and biases whose entries differ by decades, with dead units and frozen layers."""
    design: _Design = []
    for part in (6, 4, 3, 2, 1):
        size = length // part - 8
        depth = _deepest(size, 16)
        zeros = rng.choice((0, 0, size // 4**depth // 2))
        weight, bias = (size // 4**depth - zeros, depth, zeros), (2, 0, size % 4**depth)
        frozen = part == 3
        design += [(weight, 0.0 if frozen else decades(rng, -5, 0)), (bias, decades(rng, -4, -1))]
        length -= size + 2
    heaviest = rng.choice((0, 2, 6, 8))
    design[heaviest] = design[heaviest][0], 1.0
    return [*design, ((length, 0, 0), 0.1)]


_FORMS = _at_the_start, _at_the_end, _evenly, _far_apart, _like_a_network


def _rows(rng: Random, dtype: str, m: int, design: _Design, sparse: bool) -> Array:
    """Rows whose primary opposes the secondaries in the heaviest layers, and not in all others."""
    top, blocks = max(share for _, share in design), []
    for (width, _, _), share in design:
        block = noise(rng, m, width)
        block += np.sign(block) / 2
        lean = 0.8 if share >= top / 3 else rng.uniform(-0.8, 0.8)
        block[0] = 0.7 * block[0] - lean * block[1:].sum(axis=0)
        if sparse and share < top and chance(rng, 3):  # One loss misses the layer, or all do.
            block[rng.choice((rng.randrange(m), slice(None)))] = 0.0
        blocks.append(block * math.sqrt(share / max(width, 1)))
    low = 0.5 if dtype == "float16" else -2.0
    return np.hstack(blocks) * [[decades(rng, low, 1.3)] for _ in range(m)]


def _case(rng: Random, dtype: str, m: int, design: _Design, events: list[str]) -> PCDCase:
    layers = tuple(layer for layer, _ in design)
    tau, beta, calls = firm_tau(rng, m), rng.choice((0.999, 0.9)), list[Call]()
    lone = [k for k, depth in enumerate(d for w, d, _ in layers for _ in range(w)) if not depth]
    for event in events:
        rows = _rows(rng, dtype, m, design, sparse=event == "sparse")
        if event == "same start":  # A cache that looks at a few entries takes it for a repeat.
            width = layers[0][0]
            rows[:, :width] = calls[-1].problem.rows[:, :width]
        elif event in ("nan", "inf"):
            rows[-1, lone[-1] if lone else -1] = float(event)
        calls.append(Call(Problem(fit(rows, layers, dtype), tau, dtype), beta))
    return PCDCase(tuple(calls), layers=layers)


@family("aggregator", variants=23)
def millions_of_columns(rng: Random, dtype: str, variant: int) -> Case:
    """Rows of 2²⁰ to 2²⁴ columns, or a few more or fewer. The deciding entries are at the start, at
    the end, spread evenly, or far apart among zeros, or the rows are like a network's, with layers
    on different scales and long runs of zeros. Some hold one nan or inf, in the last column."""
    if variant == 21:  # Past this length, float32 cannot hold an index.
        return _case(rng, dtype, 2, _far_apart(rng, 2**24 + rng.randint(3, 99)), ["dense"])
    power = (22, 21, 20)[variant % 3]
    if variant >= 20:
        design = _at_the_end(rng, 2**power + rng.randint(2, 999))
        return _case(rng, dtype, 2, design, ["nan", "dense"] if variant == 20 else ["inf"])
    beyond = rng.randint(65, 9999), rng.randint(2**17, 2**19), 1, rng.randint(2**12, 2**17)
    length = 2**power + (*beyond, rng.randint(2, 63), -1, 0)[variant // 3]
    form = _FORMS[variant % 5]
    events = ["sparse" if form is _like_a_network else "dense"]
    events += ["sparse"] * (variant in (5, 8, 11))
    return _case(rng, dtype, 2 if power == 22 else 3, form(rng, length), events)


_BLOCKS = (*(2**power for power in range(8, 19)), 10**5)


@family("aggregator", variants=3 * len(_BLOCKS))
def block_edges(rng: Random, dtype: str, variant: int) -> Case:
    """A few calls with up to twelve rows, whose length is a multiple of a block of 256 to 2¹⁸
    columns, or one more or one fewer. Later calls have zeros where the first had none, or
    begin as it did."""
    block, side = _BLOCKS[variant // 3], variant % 3 - 1
    length = block * (rng.randint(2, 5) if block < 2**15 else 1) + side
    form = _at_the_end if side > 0 else _FORMS[variant % 5]
    m = rng.randint(2, 4) if form in _FORMS[:2] or block > 2**16 else rng.randint(4, 12)
    m = min(m, 4) if form is _far_apart else m
    between = {3: rng.choice(("nan", "inf")), 1: "same start", 5: "same start"}.get(variant % 7)
    events = ["dense", between, "sparse"] if between else ["dense", "sparse"]
    return _case(rng, dtype, m, form(rng, length), events)


_HARD = (
    *(band.nearly_opposite, band.opposite, band.against_primary, band.no_demand),
    *(scales.extreme_scale, shapes.zero_rows, shapes.many_objectives),
)


@family("aggregator", variants=2 * len(_HARD), band=True)
def hard_and_long(rng: Random, dtype: str, variant: int) -> Case:
    """Problems of the families with opposite, zero, huge, tiny or many rows, laid out over 10,000
    to a million columns."""
    short = _HARD[variant % len(_HARD)](rng, dtype)
    assert isinstance(short, PCDCase)
    (call,) = short.calls
    m, n = call.problem.rows.shape
    most = 2**21 // m if variant % 2 else 2**17
    layers: Layers = ((n - 1, _deepest(most, n + 2), rng.randint(1, 3)), (1, 0, 0))
    problem = Problem(fit(call.problem.rows, layers, dtype), call.problem.tau, dtype)
    return PCDCase((call._replace(problem=problem),), layers=layers)
