"""The failures that cost a worker its process."""

from pcd_testing import Finding, Verdict

HUNG, CRASHED = "hung", "ended its process"


def is_fatal(failure: Verdict | Finding) -> bool:
    """Whether the target hung or ended its process."""
    return failure.outcome == "error" and failure.cause in (HUNG, CRASHED)
