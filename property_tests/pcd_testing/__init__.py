"""Judge any implementation of PCD or COSMOS against exact arithmetic."""

from ._cases import Call, Case, CosmosCase, PCDCase, case_from_json
from ._expected import ExpectedFailure, read_expected_failures
from ._loading import TargetError
from ._record import Record, environment
from ._tally import Disagreement, Finding, Tally
from ._targets import Target, built_in, load_targets
from ._verdicts import Judgement, Verdict

__all__ = [
    "Call",
    "Case",
    "CosmosCase",
    "Disagreement",
    "ExpectedFailure",
    "Finding",
    "Judgement",
    "PCDCase",
    "Record",
    "Tally",
    "Target",
    "TargetError",
    "Verdict",
    "built_in",
    "case_from_json",
    "environment",
    "load_targets",
    "read_expected_failures",
]
