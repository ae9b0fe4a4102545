"""A corpus is a folder of JSON files, each a case that once made a target fail.

A file is the case's own JSON with one more field, `found`. So whatever reads a case reads a corpus
entry, and a bare case is an entry too.
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pcd_testing import Case, Finding, case_from_json
from pcd_testing.core.files import read_json, require_version, write_json

_VERSION = 1
_FOUND = ("target", "check", "cause")


class Entry(NamedTuple):
    """A case, and the failure that it was kept for."""

    case: Case
    target: str = ""
    check: str = ""
    cause: str = ""

    def to_json(self) -> dict[str, Any]:
        """Lossless, strict JSON."""
        found = {name: getattr(self, name) for name in _FOUND}
        return {"found": {"version": _VERSION, **found}, **self.case.to_json()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Entry":
        """The inverse of `to_json`. Anything else raises ValueError."""
        case = case_from_json(data)
        if "found" not in data:
            return cls(case)
        require_version(data["found"], _VERSION, "a corpus entry")
        texts = [data["found"].get(name, "") for name in _FOUND]
        if not all(isinstance(text, str) for text in texts):
            raise ValueError(f"the target, check and cause in `found` must be text; got {texts}")
        return cls(case, *texts)

    @property
    def filename(self) -> str:
        """A name that depends on the content alone, so saving twice adds nothing."""
        words = re.findall(r"[a-z0-9]+", f"{self.target[-40:]} {self.check[:40]}".lower())
        return "-".join([*words, self.case.dtype, f"{self.case.fingerprint:016x}.json"])


def save_corpus(findings: Iterable[Finding], folder: str | Path) -> list[Path]:
    """Add the findings' cases to the folder, and return their files."""
    entries = [Entry(one.case, one.target, one.check, one.cause) for one in findings if one.case]
    files = {Path(folder, entry.filename): entry for entry in entries}
    for path, entry in files.items():
        write_json(path, entry.to_json())
    return list(files)


def load_corpus(path: str | Path) -> dict[Path, Entry]:
    """Each entry by its file, in order of name. `path` is one file, or a folder at any depth.

    A missing or empty corpus, or a file that is no entry, raises ValueError.
    """
    root, entries = Path(path), {}
    files = [root]
    if root.is_dir():
        files = sorted(file for file in root.rglob("*") if _is_entry(file))
    if not files:
        raise ValueError(f"{root}: a corpus is a folder of .json files, and this one has none")
    for file in files:
        try:
            entries[file] = Entry.from_json(read_json(file))
        except ValueError as error:
            raise ValueError(f"{file}: {error}") from None
    return entries


def _is_entry(file: Path) -> bool:
    return file.suffix.lower() == ".json" and not file.name.startswith(".") and file.is_file()
