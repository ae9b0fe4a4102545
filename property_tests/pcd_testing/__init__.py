"""Judge any implementation of PCD or COSMOS against exact arithmetic."""

from ._cases import Call, Case, CosmosCase, PCDCase, case_from_json
from ._checks import CHECKS, Check
from ._expected import ExpectedFailure, read_expected_failures
from ._families import FAMILIES, Family
from ._judge import judge
from ._loading import TargetError
from ._plan import Plan, run_cases, run_chunk
from ._pytest import parametrize_with_checks
from ._record import Record, environment
from ._tally import Disagreement, Finding, Tally
from ._targets import Target, built_in, load_targets
from ._tolerances import margin_limits
from ._verdicts import Judgement, Verdict
from ._workers import Workers

__all__ = [
    "CHECKS",
    "FAMILIES",
    "Call",
    "Case",
    "Check",
    "CosmosCase",
    "Disagreement",
    "ExpectedFailure",
    "Family",
    "Finding",
    "Judgement",
    "PCDCase",
    "Plan",
    "Record",
    "Tally",
    "Target",
    "TargetError",
    "Verdict",
    "Workers",
    "built_in",
    "case_from_json",
    "environment",
    "judge",
    "load_targets",
    "margin_limits",
    "parametrize_with_checks",
    "read_expected_failures",
    "run_cases",
    "run_chunk",
]
