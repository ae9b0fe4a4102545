import subprocess
import sys

import pytest

import pcd
from pcd_fuzz import standalone_test
from pcd_testing import CHECKS, Target, TargetError, built_in
from printed import run_printed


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


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write_late_importer(folder, package, multiplier):
    """A solver that imports its answer only once it is called, and pickles it."""
    answer = f"class Answer:\n    weights, feasible = [1.0, {multiplier}], True"
    solver = (
        f"import pickle\nfrom {package}.answer import Answer\n"
        "def solve(gramian, tau):\n"
        f"    from {package}.late import Answer as Late\n"
        "    assert Late is Answer\n"
        "    return pickle.loads(pickle.dumps(Late()))"
    )
    files = {"__init__.py": solver, "answer.py": answer, "late.py": "from .answer import Answer"}
    write(folder / package, files)
    return Target("solver", f"{folder / package}:solve")


@pytest.mark.parametrize("package", ["pcd", "late_importer"])
def test_a_package_keeps_its_name_while_it_runs(single, tmp_path, package):
    wrong = write_late_importer(tmp_path / "old", package, 7.0)
    right = write_late_importer(tmp_path / "new", package, 0.52)
    case = single([[1.0, 0.0], [-0.5, 0.75**0.5]])
    verdicts = [CHECKS["direction"](one, case) for one in (wrong, right, wrong, right)]
    assert [one.outcome for one in verdicts] == ["fail", "pass"] * 2
    assert sys.modules["pcd"] is pcd

    test = standalone_test(verdicts[0], wrong)
    with pytest.raises(AssertionError, match="wrong direction"):
        run_printed(test)
    run_printed(test, [(str(tmp_path / "old"), str(tmp_path / "new"))])
    assert sys.modules["pcd"] is pcd


def test_two_versions_of_a_file_each_find_their_own_siblings(tmp_path):
    text = "import early_one\ndef solve():\n    import late_one\n    return early_one.V, late_one.V"
    for version in ("old", "new"):
        sibling = f"V = {version!r}"
        write(
            tmp_path / version, {"twice.py": text, "early_one.py": sibling, "late_one.py": sibling}
        )
    for version in ("new", "old", "new"):
        target = Target("solver", f"{tmp_path / version}/twice.py:solve")
        with target.running():
            assert target.load()() == (version, version)


def test_printed_tests_of_two_versions_can_share_a_file(single, tmp_path):
    case, tests = single([[1.0, 0.0], [-0.5, 0.75**0.5]]), {}
    solver = "import constant\ndef solve(gramian, tau): return [1.0, constant.MULTIPLIER]"
    for version in ("old", "new"):
        write(tmp_path / version, {"versioned.py": solver, "constant.py": "MULTIPLIER = 7.0"})
        target = Target("solver", f"{tmp_path / version}/versioned.py:solve")
        exec(standalone_test(CHECKS["direction"](target, case), target), tests)
    old, new = (test for name, test in tests.items() if name.startswith("test_"))
    write(tmp_path / "new", {"constant.py": "MULTIPLIER = 0.52"})
    sys.path[:] = [one for one in sys.path if not one.startswith(str(tmp_path))]
    del sys.modules["constant"]  # The tests are run where the harness has not been.
    for _ in range(2):
        new()
        with pytest.raises(AssertionError, match="wrong direction"):
            old()


def test_a_bare_name_means_the_working_directorys_module_after_a_namesake(tmp_path, monkeypatch):
    write(tmp_path, {"here.py": "def f(): return 'main'", "x/here.py": "def f(): return 'branch'"})
    monkeypatch.chdir(tmp_path)
    assert (load(f"{tmp_path}/x/here.py:f")(), load("here:f")()) == ("branch", "main")


def test_a_file_deep_in_a_package_imports_from_above_it(tmp_path):
    files = {
        "__init__.py": "V = 3",
        "sub/__init__.py": "",
        "sub/x.py": "from .. import V\nf = V.__neg__",
    }
    write(tmp_path / "outermost", files)
    assert load(f"{tmp_path}/outermost/sub/x.py:f")() == -3


@pytest.mark.parametrize("name", ["numpy", "random", "v1.2", "with-dash", "both"])
def test_a_file_of_any_name_is_the_one_that_is_loaded(tmp_path, name):
    text = "import numpy, random\ndef f(): return numpy.pi, random.TWOPI"
    write(tmp_path, {f"{name}.py": text, "both/__init__.py": ""})
    assert load(f"{tmp_path / name}.py:f")() == pytest.approx((3.14159265, 6.2831853))


def test_a_files_numba_cache_still_serves_its_owner(tmp_path):
    write(tmp_path, {"jitted.py": "import numba\n@numba.njit(cache=True)\ndef f(): return 3"})
    assert load(f"{tmp_path}/jitted.py:f")() == 3
    program = "from jitted import f; assert f() == 3 and f.stats.cache_hits"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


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
