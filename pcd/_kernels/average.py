"""The moving average of squared norms, and the normalised lengths that follow from it."""

import math

from pcd._kernels import record as r
from pcd._kernels.memory import Matrix, Pointer
from pcd._kernels.subroutines import inlined, inner
from pcd._kernels.twofold import rounded, twofold
from pcd._kernels.wide import narrow, over, plus, root, times, wide


@inlined
def _bias(beta: float, count: float) -> float:
    """Return 1 − βᵗ."""
    return -math.expm1(count * math.log(beta))


@inner
def update_average(gramian: Matrix, settings: Pointer, last: Pointer, record: Pointer) -> None:
    """Advance the moving average, and derive each row's scale and normalised length from it."""
    size, primary = int(record[r.SIZE]), int(settings[r.PRIMARY_ROW])
    before, fields = r.fields_of(last), r.fields_of(record)
    fresh = last[r.SIZE] != size
    record[r.COUNT] = 1.0 if fresh else last[r.COUNT] + 1.0
    record[r.PRIMARY] = primary
    beta = settings[r.BETA]
    kept, taken, eps = wide(beta, 0), wide(1.0 - beta, 0), wide(settings[r.EPS], 0)
    correction = (_bias(beta, record[r.COUNT]), 0)
    exponents = fields[r.REACH]  # Free until the solve.
    top = -(2**62)
    for i in range(size):
        square = wide(gramian[i][i], 2 * int(fields[r.SHIFT][i]))
        old = (0.0, 0) if fresh else (before[r.MANTISSA][i], int(before[r.EXPONENT][i]))
        average = plus(times(kept, old), times(taken, square))
        fields[r.MANTISSA][i], fields[r.EXPONENT][i] = average[0], average[1]
        divisor = root(plus(over(average, correction), eps))
        scale = over((1.0, 0), divisor) if divisor[0] > 0.0 else (0.0, 0)
        length = times(root(square), scale)
        tau = settings[r.FIRST_TAU + int(settings[r.TAU_STEP]) * max(i - (i >= primary), 0)]
        fields[r.TAU][i] = 1.0 if i == primary else tau
        fields[r.NORM][i], fields[r.SCALE][i] = math.sqrt(gramian[i][i]), narrow(scale, 0)
        fields[r.LENGTH][i], exponents[i] = length[0], length[1]
        if fields[r.TAU][i] > 0.0 and length[0] > 0.0:
            top = max(top, wide(fields[r.TAU][i], length[1])[1])
    for i in range(size):
        # The cap keeps a row with τ = 0 finite, however long it is beside the others.
        exponent = min(int(exponents[i]) - top, 1020)
        fields[r.LENGTH][i] = narrow((fields[r.LENGTH][i], exponent), 0)


@inner
def refine_lengths(
    high: Matrix, low: Matrix, settings: Pointer, last: Pointer, record: Pointer
) -> None:
    """Find what rounding took from each ‖g̃ᵢ‖, given the twofold Gramian.

    Where two active rows are θ from parallel, rounding their demands moves the answer by u/θ.
    """
    before, fields = r.fields_of(last), r.fields_of(record)
    beta, eps = settings[r.BETA], wide(settings[r.EPS], 0)
    bias = _bias(beta, record[r.COUNT])
    for i in range(int(record[r.SIZE])):
        fields[r.LENGTH_ERROR][i] = 0.0
        if high[i][i] == 0.0:
            continue
        # ‖g̃ᵢ‖⁻² is (1 − β)/bias + (β·vᵢ/bias + ε)/‖gᵢ‖², here in units of 2^top.
        square = wide(high[i][i], 2 * int(fields[r.SHIFT][i]))
        old = (0.0, 0)
        if last[r.SIZE] == record[r.SIZE]:
            old = times(wide(beta / bias, 0), (before[r.MANTISSA][i], int(before[r.EXPONENT][i])))
        top = max(0, plus(old, eps)[1] - square[1]) if old[0] + eps[0] > 0.0 else 0
        rest = twofold(narrow(old, -square[1] - top), 0.0) + narrow(eps, -square[1] - top)
        exact_square = twofold(square[0], square[0] * (low[i][i] / high[i][i]))
        inverse = rest / exact_square + narrow(((1.0 - beta) / bias, 0), -top)
        mantissa = wide(fields[r.LENGTH][i], 0)[0]
        product = inverse * mantissa * mantissa  # A power of two, but for the error.
        nearest = narrow((0.5, wide(rounded(product) * 1.5, 0)[1]), 0)
        fields[r.LENGTH_ERROR][i] = 0.5 * rounded(nearest - product) / nearest
