"""The two profiles. Choose with `--hypothesis-profile`; `ci` is the default."""

import pytest
from hypothesis import settings

# There is no deadline, because a first call compiles. No health check is waived.
_COMMON = {"deadline": None, "print_blob": True, "suppress_health_check": ()}
settings.register_profile("ci", max_examples=100, derandomize=True, **_COMMON)
settings.register_profile("thorough", max_examples=2000, derandomize=False, **_COMMON)


def pytest_configure(config):
    settings.load_profile(config.getoption("--hypothesis-profile") or "ci")


@pytest.fixture(scope="session")
def thorough(request):
    """Whether this is the long run."""
    return request.config.getoption("--hypothesis-profile") == "thorough"
