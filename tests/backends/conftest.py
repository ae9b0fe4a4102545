"""Each backend on each device. Triton's interpreter takes part where TRITON_INTERPRET is set."""

import os
from typing import NamedTuple

import pytest
import torch

from pcd._backends.portable import PortableBackend
from pcd._backends.triton import backend_for


class Place(NamedTuple):
    backend: str
    device: str

    def make(self, size, pieces):
        if self.backend == "portable":
            return PortableBackend(size, pieces)
        return backend_for(pieces[0].output.device, required=True)(size, pieces)


PLACES = [
    pytest.param(Place("portable", "cpu"), id="portable"),
    pytest.param(Place("portable", "cuda"), id="portable-cuda", marks=pytest.mark.cuda),
    pytest.param(Place("triton", "cuda"), id="triton-cuda", marks=pytest.mark.cuda),
]
if os.environ.get("TRITON_INTERPRET") == "1":
    PLACES = [pytest.param(Place("triton", "cpu"), id="interpreted")]


@pytest.fixture(params=PLACES)
def place(request):
    return request.param


@pytest.fixture(params=[torch.float64, torch.float32, torch.float16, torch.bfloat16], ids=str)
def dtype(request):
    return request.param
