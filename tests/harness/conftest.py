import pytest

from pcd_reference import Problem
from pcd_testing import Call, PCDCase


@pytest.fixture
def single():
    def case(rows, tau=0.02, dtype="float64", eps=0.0):
        return PCDCase((Call(Problem(rows, tau, dtype), eps=eps),))

    return case
