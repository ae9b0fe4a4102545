"""What the tests need of the machine, and what keeps them quick.

Where something that a test needs is missing, it is reported as not run.
"""

import gc
import os
import shutil

# Threads that spin while they wait would take the cores of the tests that run beside these.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
import torch

from pcd_testing.core import workers
from pcd_testing.core.workers import SPARES, Workers

# Each test gets fresh workers, and each of those would take seconds to load cvxpy and our kernels.
_PRELOAD = "import cvxpy, pcd, torch; pcd.PCD()(torch.eye(2)); main()"
workers._PROGRAM = workers._PROGRAM.removesuffix("main()") + _PRELOAD


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="Where the property suites put their tensors.")


def pytest_configure(config):
    device = config.getoption("--device")
    try:
        torch.zeros(1, device=device).tolist()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = f"--device must be one that torch can use here; got {device!r}: {error}"
        raise pytest.UsageError(cause.splitlines()[0]) from None


@pytest.fixture(autouse=True, scope="module")
def spare_the_collector():
    """Keep the objects of imports and of earlier files out of each garbage collection."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def device(request):
    """The device that `--device` names."""
    return request.config.getoption("--device")


@pytest.fixture(autouse=True)
def reuse_supervisors(monkeypatch):
    """Hand the idle supervisors of one test on to the next, since each takes seconds to start.

    A supervisor runs no target itself, and gives each new owner a fresh worker process.
    """
    close = Workers.close

    def hand_on(self):
        while not self._idle.empty():
            self._all.remove(supervisor := self._idle.get())
            SPARES.append(supervisor.process)
        close(self)

    monkeypatch.setattr(Workers, "close", hand_on)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("not run: no CUDA device")


@pytest.fixture(scope="session")
def browser():
    """A Playwright browser on the Chromium that is on PATH."""
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    path = next(found, None)
    if path is None:
        pytest.skip("not run: no Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=path, args=["--disable-gpu", "--disable-quic"]
        )
        yield launched
        launched.close()
