"""Implementations that put the harness itself to the test.

The correct ones share no code with `pcd` and are built differently. Each fault overrides one step
of a correct one. Any of them can be given to the command line:

    pcd verify --aggregator property_tests/planted/state_faults.py:NoBiasCorrection
"""
