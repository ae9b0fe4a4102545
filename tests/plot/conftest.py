import threading

import pytest

from pcd_reports.plot import PlotServer


@pytest.fixture(scope="module")
def server():
    with PlotServer() as running:
        thread = threading.Thread(target=running.serve_forever, args=[0.02])
        thread.start()
        yield running
        running.shutdown()
        thread.join()
