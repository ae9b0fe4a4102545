"""The QP on unit rows, by Goldfarb and Idnani's method in float64 or double-double arithmetic."""
