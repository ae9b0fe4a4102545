"""Cases, scripts, targets, checks, verdicts, records and the runner. It names no method."""
