"""The guide "Add your own method" works as it is printed."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

GUIDE = (Path(__file__).parents[2] / "docs" / "own-method.md").read_text("utf-8")


def test_the_guides_commands_do_what_it_says(tmp_path):
    for text, name in re.findall(r"^```py\n(# (\S+)\n.*?)^```", GUIDE, re.S | re.M):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, "utf-8")
    (commands,) = re.findall(r"^```sh\n(.*?)^```", GUIDE, re.S | re.M)
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    printed = {}
    for line in commands.replace("pcd bench", "pcd bench --tiny").splitlines():
        done = subprocess.run(
            line, shell=True, cwd=tmp_path, env=variables, capture_output=True, text=True
        )
        assert done.returncode == line.endswith("exits 1"), done.stdout + done.stderr
        printed[line.removeprefix("pcd ").split()[0]] = done.stdout

    assert "[0.3, -0.1]" in printed["explain"] and "3 passed" in printed["pytest"]
    assert "mylib:UnitMean was the fastest or tied in 2 of 2" in printed["bench"]
    findings = json.loads((tmp_path / "out/fuzz/report.json").read_text())["findings"]
    tests = [one["test"] for one in findings if one["check"] == "unit-mean-direction"]
    for target, code in (("Naive", 1), ("UnitMean", 0)):
        (tmp_path / "test_printed.py").write_text(tests[0].replace("Naive", target), "utf-8")
        command = [sys.executable, "-B", "-m", "pytest", "-q", "test_printed.py"]
        assert subprocess.run(command, cwd=tmp_path).returncode == code
