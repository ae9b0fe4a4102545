"""Two gloo processes on loopback run all of rank.py, since starting them is the slow part."""

import os
import subprocess
import sys
from pathlib import Path

import torch


def test_two_ranks_follow_the_reference_with_the_same_bits(tmp_path):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    script = Path(__file__).with_name("rank.py")
    ranks = [
        subprocess.Popen([sys.executable, script, str(rank), tmp_path], env=environment)
        for rank in (0, 1)
    ]
    try:
        assert [rank.wait(timeout=400) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1))
    failures = [f"{name}: {x}" for o in (first, second) for name, x in o.items() if type(x) is str]
    assert not failures, "\n".join(failures)
    assert first["whole batch"]
    torch.testing.assert_close(first, second, rtol=0, atol=0)
