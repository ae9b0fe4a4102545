"""The LoRA example runs, on its tiny model."""

import re
import runpy
import sys
from pathlib import Path


def test_both_knobs_trade_the_task_for_closeness(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["lora_stay_close", "--quick", "--out", str(tmp_path)])
    script = Path(__file__).parents[2] / "examples" / "lora_stay_close.py"
    runpy.run_path(str(script), run_name="__main__")
    assert (tmp_path / "lora_stay_close.png").read_bytes().startswith(b"\x89PNG")
    printed = capsys.readouterr().out
    before = float(re.search(r"^base model +(\S+)", printed, re.M)[1])
    for method in "PCD", "weighted sum":
        first, *_, last = re.findall(rf"^{method} +\S+ +(\S+) +(\S+)", printed, re.M)
        assert float(first[0]) < float(last[0]) < before and float(first[1]) > float(last[1])
