"""COSMOS, a scalarizer of losses."""

from ...core.target import Method, Target, register
from . import checks, families  # noqa: F401
from .cases import CosmosCase
from .trial import CosmosTrial


def _targets() -> dict[str, list[Target]]:
    return {
        "pcd": [Target("scalarizer", "pcd:COSMOS", "pcd.COSMOS", strict=True)],
        "torchjd": [Target("scalarizer", "torchjd.scalarization:COSMOS", "torchjd.COSMOS")],
    }


register(Method("cosmos", CosmosCase, {"scalarizer": CosmosTrial}, _targets))
