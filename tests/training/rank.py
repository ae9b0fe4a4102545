"""One rank of test_distributed.py: `python rank.py RANK RANKS FOLDER MODULE...`.

It runs each module's `SCENARIOS`. They check their steps against the reference, and return bits
that must be the same on every rank. Four ranks use torch's public names only.
"""

import datetime
import importlib
import os
import sys
import traceback

import pytest
import torch
from torch import distributed as dist

from conftest import hide_private_names

rank, ranks, folder, *modules = sys.argv[1:]
os.chdir(folder)
if ranks == "4":
    hide_private_names(pytest.MonkeyPatch())
store, timeout = dist.FileStore(f"store of {ranks}"), datetime.timedelta(seconds=120)
dist.init_process_group("gloo", store=store, timeout=timeout, world_size=int(ranks), rank=int(rank))
outcomes = {}
for module in modules:
    for name, scenario in importlib.import_module(module).SCENARIOS.items():
        torch.manual_seed(0)
        try:
            outcomes[f"{module}: {name}"] = scenario()
        except BaseException:  # pytest's failures are no Exception.
            outcomes[f"{module}: {name}"] = traceback.format_exc()
torch.save(outcomes, f"{rank} of {ranks}.pt")
dist.barrier()
dist.destroy_process_group()
