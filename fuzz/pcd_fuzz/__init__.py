"""Fuzz campaigns, the shrinking of what they find, and the corpus that keeps it."""

from ._campaign import Progress, run_campaign
from ._chunk import Campaign
from ._corpus import Entry, load_corpus, save_corpus
from ._ledger import CampaignError
from ._shrink import shrink_findings, standalone_test

__all__ = [
    "Campaign",
    "CampaignError",
    "Entry",
    "Progress",
    "load_corpus",
    "run_campaign",
    "save_corpus",
    "shrink_findings",
    "standalone_test",
]
