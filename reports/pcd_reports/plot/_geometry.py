"""Half-planes cut to the square that the page shows."""

import math

Point = tuple[float, float]
Polygon = list[Point]

# A feasible set can be a ray or a single point, which rounding must not erase.
_SLACK = 1e-12


def square(extent: float) -> Polygon:
    """Return the view, from −extent to extent on both axes."""
    return [(-extent, -extent), (extent, -extent), (extent, extent), (-extent, extent)]


def clip(polygon: Polygon, normal: Point, offset: float) -> Polygon:
    """Return the part of a convex polygon where normal·p ≥ offset, for a unit normal."""
    slack = _SLACK * max((abs(value) for point in polygon for value in point), default=0.0)
    heights = [normal[0] * x + normal[1] * y - offset + slack for x, y in polygon]
    kept: Polygon = []
    for i, (point, height) in enumerate(zip(polygon, heights, strict=True)):
        previous, previous_height = polygon[i - 1], heights[i - 1]
        if (height >= 0) != (previous_height >= 0):
            share = height / (height - previous_height)
            kept.append(between(point, previous, share))
        if height >= 0:
            kept.append(point)
    return kept


def between(a: Point, b: Point, share: float) -> Point:
    """Return the point that share of the way from a to b."""
    return a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1])


def boundary(extent: float, normal: Point, offset: float) -> Polygon:
    """Return the ends of the line normal·p = offset in the view, or nothing if it misses it."""
    (x, y), reach = normal, 2 * extent
    ends = [(offset * x - side * y, offset * y + side * x) for side in (-reach, reach)]
    for edge in ((1.0, 0.0), (-1.0, 0.0), (0.0, 1.0), (0.0, -1.0)):
        ends = clip(ends, edge, -extent)
    ends.sort(key=lambda end: x * end[1] - y * end[0])
    return [ends[0], ends[-1]] if ends else []


def ticks(extent: float) -> list[float]:
    """Return round numbers across the view, at most five on each side of zero."""
    power = 10.0 ** math.floor(math.log10(extent / 5))
    step = next(power * size for size in (1, 2, 5, 10) if power * size >= extent / 5)
    count = int(extent / step)
    return [float(f"{i * step:.3g}") for i in range(-count, count + 1)]
