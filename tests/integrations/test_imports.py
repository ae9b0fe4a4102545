"""The frameworks are optional."""

import importlib
import subprocess
import sys

import pytest

FRAMEWORKS = ["accelerate", "lightning", "torchjd", "transformers"]


def test_pcd_imports_none_of_them():
    code = (
        f"import sys, pcd, pcd.integrations; print([x for x in {FRAMEWORKS} if x in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("extra", "missing"),
    [*zip(FRAMEWORKS, FRAMEWORKS, strict=True), ("transformers", "accelerate")],
)
def test_a_missing_framework_names_the_extra(monkeypatch, extra, missing):
    for name in list(sys.modules):
        if name.startswith(("pcd.integrations.", f"{missing}.")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ImportError, match=rf'needs {missing};.*"pcd-harness\[{extra}\]"'):
        importlib.import_module(f"pcd.integrations.{extra}")
