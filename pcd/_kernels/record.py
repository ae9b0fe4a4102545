"""The record of one step: the state after it, how to form the output, and what `Step` shows.

It is one float64 array: a header, one vector of m numbers for each field, and two factors. A step
reads the last record and writes a new one, so a step that fails leaves the state as it was.
"""

from pcd._kernels.memory import Matrix, Pointer, as_matrix, offset
from pcd._kernels.subroutines import inlined

# LEAD is ‖g̃₁‖, and SOLVE_ERROR how far the twofold solve may have moved d̃, in the units of LENGTH.
STATUS, SIZE, COUNT, PRIMARY, LEAD, SOLVE_ERROR, HEADER = range(7)
(
    MANTISSA,  # The moving average is mantissa · 2^exponent.
    EXPONENT,
    SHIFT,  # The passes read each row as gᵢ · 2^−shift.
    NORM,  # Of the row as read.
    SCALE,  # g̃ᵢ / gᵢ.
    LENGTH,  # ‖g̃ᵢ‖, in units in which the largest of the primary and the demands is about 1.
    LENGTH_ERROR,  # Its relative error, which only the twofold solve finds and reads.
    TAU,
    COSINE,
    SHARE,  # The weight of the unit row in d̃, or in the certificate.
    REACH,  # The unit row's product with d̃.
    WEIGHT,  # The output is gain · factor · Σ (weight + weight_low) · row as read.
    WEIGHT_LOW,
    FIELDS,
) = range(14)
GAIN, FACTOR = -2, -1

# The settings are one float64 array too. Their τ has one value, or one for each secondary.
BETA, EPS, PRIMARY_ROW, TAU_STEP, FIRST_TAU = range(5)


@inlined
def fields_of(record: Pointer) -> Matrix:
    """Return the record's fields as the rows of a matrix."""
    return as_matrix(offset(record, HEADER), int(record[SIZE]))
