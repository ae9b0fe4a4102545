import sys

import pytest

import pcd
from pcd_testing import Target, TargetError, built_in


@pytest.fixture(autouse=True)
def own_search_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def load(source):
    return Target("solver", source).load()


@pytest.mark.parametrize("statement", ["from .core import solve", "from pcd.core import solve"])
@pytest.mark.parametrize("place", ["pcd", "pcd/core.py"])
def test_a_package_called_pcd_loads_beside_ours(tmp_path, statement, place):
    (tmp_path / "pcd").mkdir()
    (tmp_path / "pcd" / "__init__.py").write_text(statement)
    (tmp_path / "pcd" / "words.py").write_text("WORD = 'theirs'")
    (tmp_path / "pcd" / "core.py").write_text(
        "from pcd.words import WORD\ndef solve(): return WORD"
    )
    assert load(f"{tmp_path / place}:solve")() == "theirs"
    assert sys.modules["pcd"] is pcd
    assert "pcd.core" not in sys.modules


def test_two_versions_of_a_package_stay_apart(tmp_path):
    for version in ("old", "new"):
        (folder := tmp_path / version / "library").mkdir(parents=True)
        (folder / "__init__.py").write_text("from library.core import solve")
        (folder / "core.py").write_text(f"def solve(): return {version!r}")
    assert [load(f"{tmp_path}/{one}/library:solve")() for one in ("old", "new")] == ["old", "new"]


def test_a_file_finds_its_siblings_and_our_package(tmp_path):
    (tmp_path / "sibling_of_target.py").write_text("VALUE = 3")
    (tmp_path / "pcd.py").write_text(
        "import dataclasses, pcd, sibling_of_target\n"
        "@dataclasses.dataclass\nclass Outer:\n"
        "    def inner(): return sibling_of_target.VALUE, pcd.PCD"
    )
    assert load(f"{tmp_path / 'pcd.py'}:Outer.inner")() == (3, pcd.PCD)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("pcd", "module:name or path:name"),
        ("no_such_module:f", "No module named"),
        ("pcd:nothing", "has no attribute"),
        ("math:pi", "not a callable"),
        ("{folder}/missing.py:f", "no file or folder"),
        ("{folder}:f", "no __init__.py"),
        ("{folder}/broken.py:f", "SyntaxError"),
        ("{folder}/leaving.py:f", "SystemExit"),
    ],
)
def test_what_cannot_be_loaded_says_why(tmp_path, source, message):
    (tmp_path / "broken.py").write_text("def f(:")
    (tmp_path / "leaving.py").write_text("raise SystemExit(0)")
    with pytest.raises(TargetError, match=message):
        load(source.format(folder=tmp_path))


def test_an_unknown_built_in_lists_the_known_ones():
    with pytest.raises(TargetError, match=r"torchjd.*got 'torchdj'"):
        built_in("torchdj")
