"""`PCD` held to one backend on any device, so that each backend can be verified on a CPU."""

from pcd._pcd import PCD

__all__ = ["PortablePCD", "TritonPCD"]


class PortablePCD(PCD):
    """`PCD` in plain torch operations, which devices without Triton use."""

    _backend = "portable"


class TritonPCD(PCD):
    """`PCD` on the Triton kernels: on a GPU, or on the CPU under `TRITON_INTERPRET=1`."""

    _backend = "triton"
