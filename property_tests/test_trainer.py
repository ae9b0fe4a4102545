"""`PriorityDescent` on generated models and runs, under every check."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcd_testing import built_in

from .strategies import assert_holds, cases, families_for, share

TARGETS = built_in("pcd.PriorityDescent")


@pytest.mark.parametrize("family", families_for("trainer"))
@share(0.5)
@given(st.data())
def test_every_check_holds(family, data):
    assert_holds(data.draw(cases(family)), TARGETS)
