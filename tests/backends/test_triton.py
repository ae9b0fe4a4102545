"""The Triton backend without a GPU: interpreted, compiled ahead of time, and falling back."""

import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch

from pcd._backends import triton as selection
from pcd._backends.interface import Piece
from pcd._backends.portable import PortableBackend
from pcd.backends import TritonPCD

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif("TRITON_INTERPRET" in os.environ, reason="not run: interpreted")


@pytest.fixture
def triton():
    return pytest.importorskip("triton", reason="not run: Triton is not installed")


def test_the_backends_tests_pass_in_the_interpreter(triton):
    # Triton reads the variable when it is imported, so this takes another process.
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not cuda", Path(__file__).parent]
    variables = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 80


def compiled(triton, target, kernel, **constants):
    from triton.backends.compiler import GPUTarget

    from pcd._backends.triton.backend import COMPILER_OPTIONS

    pointers = {"table": "*i64", **dict.fromkeys(["gramians", "total", "weights"], "*fp64")}
    types = {name: pointers.get(name, "i32") for name in kernel.arg_names if name not in constants}
    source = triton.compiler.ASTSource(kernel, types, constants)
    try:
        return triton.compile(source, GPUTarget(*target), COMPILER_OPTIONS).asm
    except Exception as error:
        if "ROCm linker" not in str(error):
            raise
        pytest.skip("not run: this Triton brings no linker for ROCm")


@pytest.mark.parametrize(
    "target", [("cuda", 80, 32), ("cuda", 90, 32), ("hip", "gfx942", 64)], ids=str
)
def test_the_kernels_compile_ahead_of_time(triton, target):
    import triton.language as tl

    from pcd._backends.triton import kernels
    from pcd._backends.triton.backend import device_tiling

    built = []
    for dtype, size in [(tl.float64, 2), (tl.float32, 3), (tl.float16, 20), (tl.bfloat16, 1)]:
        tile, lanes, unroll, _, total_tile, total_lanes, width = device_tiling(size, 10**6)
        shape = {"ROWS": size * (size <= tile), "TILE": tile, "LANES": lanes, "UNROLL": unroll}
        scaled, shape["STRIDED"] = dtype == tl.float64, size > 3
        built.append(
            compiled(triton, target, kernels.task_gramians, DTYPE=dtype, SCALED=scaled, **shape)
        )
        ways = {"DOUBLE_DOUBLE": size > 2, "STRIDED": size > 3, "WIDTH": width}
        built.append(compiled(triton, target, kernels.weighted_sum, DTYPE=dtype, **ways))
    built.append(compiled(triton, target, kernels.add_gramians, TILE=total_tile, LANES=total_lanes))
    assert all(one["cubin" if target[0] == "cuda" else "hsaco"] for one in built)
    if target[0] == "cuda":
        # The assembler may fuse an operation without `.rn`, and `.ftz` would lose subnormals.
        assert not any(re.search(r"\b(add|sub|mul)\.f64|\.ftz|atom\.", one["ptx"]) for one in built)
        assert "fma." not in built[1]["ptx"]
        # Of a tile's 16 sums, three rows need 6. Each takes two of these for each of 8 columns.
        assert built[2]["sass"].count("DFMA") == 6 * 2 * 8


@pytest.fixture
def pieces(monkeypatch):
    monkeypatch.setattr(selection, "_failed", set())
    return [Piece(torch.ones(2, 3).unbind(), torch.empty(3))]


def assert_falls_back(device, pieces, cause):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        made = [selection.backend_for(device, required=False)(2, pieces) for _ in range(2)]
    assert [type(one) for one in made] == [PortableBackend] * 2
    assert len(caught) == 1 and cause in str(caught[0].message)
    with pytest.raises(RuntimeError, match=cause):
        selection.backend_for(device, required=True)(2, pieces)


def test_without_triton_it_warns_once_and_torch_takes_over(monkeypatch, pieces):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, "pcd._backends.triton.backend", raising=False)
    assert_falls_back(CPU, pieces, "ModuleNotFoundError")


class LosesLowParts(PortableBackend):
    def gramian(self, exact):
        right = super().gramian(exact)
        return right._replace(low=0 * right.low)


class RoundsProducts(PortableBackend):
    def weighted_sum(self, weights):
        super().weighted_sum(weights._replace(low=None))


class SkipsTheEnd(PortableBackend):
    def __init__(self, size, pieces):
        super().__init__(
            size, [Piece([x[:2048] for x in p.parts], p.output[:2048]) for p in pieces]
        )


class WritesNothing(PortableBackend):
    def weighted_sum(self, weights):
        pass


@pytest.mark.parametrize("fault", [LosesLowParts, RoundsProducts, SkipsTheEnd, WritesNothing])
def test_the_self_check_finds_a_fault(fault, dtype):
    selection.self_check(PortableBackend, CPU, dtype)
    with pytest.raises(ArithmeticError, match="self-check"):
        selection.self_check(fault, CPU, dtype)


def test_a_failed_self_check_warns_once_and_torch_takes_over(triton, monkeypatch, pieces):
    from pcd._backends.triton import backend

    monkeypatch.setattr(backend, "INTERPRETED", True)
    monkeypatch.setattr(backend, "TritonBackend", LosesLowParts)
    assert_falls_back(CPU, pieces, "wrong Gramian in torch.float32")


def test_the_kernels_on_a_cpu_need_the_interpreter(triton):
    module = TritonPCD()
    with pytest.raises(RuntimeError, match="on the CPU with TRITON_INTERPRET=1"):
        module(torch.ones(2, 3))
    assert module.state_dict()["count"] == 0
