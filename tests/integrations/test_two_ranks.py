"""The tests that know of ranks, run again by two gloo processes on loopback."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_two_ranks(tmp_path):
    shared = {
        "PCD_TEST_FOLDER": str(tmp_path),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "MASTER_ADDR": "127.0.0.1",
        "OMP_NUM_THREADS": "1",
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
    }
    command = [sys.executable, "-m", "pytest", HERE, "-xq", "-p", "no:cacheprovider"]
    command += ["-k", "test_whole_batch or on_any_ranks"]
    logs, ranks = [tmp_path / f"{rank}.log" for rank in "01"], []
    for rank, log in zip("01", logs, strict=True):
        own = os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank}
        with log.open("w") as file:
            arguments = [*command, "--basetemp", tmp_path / rank]
            ranks.append(subprocess.Popen(arguments, env=own, stdout=file, stderr=file))
    try:
        codes = [rank.wait(timeout=900) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert codes == [0, 0], "\n".join(log.read_text()[-6000:] for log in logs)
