"""A campaign's finished work on disk.

`campaign.json` holds the tally so far and the ranges of indices that it covers. Each chunk that
finishes is first written to a small file of its own, and every so often those are folded in. Files
are replaced whole and a chunk file counts only if its range is not yet covered, so a crash at any
point loses no finished chunk and counts none twice.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from pcd_testing import Tally
from pcd_testing.core.files import read_json, require_version, write_json

from ._chunk import CHUNK
from ._identity import Source

_VERSION = 1
_LOOSE_CHUNKS = 50
"""So many chunk files are folded into the main one, which bounds the space on disk."""
_WAY_OUT = "Choose another --out, or add --restart to discard it"


class CampaignError(ValueError):
    """A campaign cannot be started or continued."""


class Ledger:
    """Holds the folder's lock from entering a `with` statement until leaving it."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.tally, self.seconds = Tally(), 0.0
        self.done: list[range] = []
        self._main = self.folder / "campaign.json"
        self._chunks = self.folder / "campaign.chunks"
        self.code: dict[str, Source] = {}
        self._settings: dict[str, Any] = {}
        self._loose: list[Path] = []
        self._is_new = False
        self._exit = ExitStack()

    def __enter__(self) -> Self:
        try:
            self._chunks.mkdir(parents=True, exist_ok=True)
            self._exit.enter_context(FileLock(self.folder / "campaign.lock", timeout=0))
        except Timeout:
            raise CampaignError(
                f"a campaign is running in {self.folder}. Stop it, or choose another --out"
            ) from None
        except OSError as error:
            raise CampaignError(f"cannot write to {self.folder}: {error.strerror}") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def open(self, settings: dict[str, Any], restart: bool = False) -> None:
        """Take up the campaign in the folder, or begin one if there is none or on `restart`."""
        self._settings = settings
        for partial in (*self.folder.glob("campaign.*.partial"), *self._chunks.glob("*.partial")):
            partial.unlink()
        self._loose = sorted(self._chunks.glob("*.json"))
        self._is_new = restart or not self._main.exists()
        if self._is_new:
            return
        with self._reading(self._main) as data:
            self._require_same(data)
            files = data.get("files", {})
            self.code = {
                name: Source(one, files.get(name, "")) for name, one in data["code"].items()
            }
            self._count(data)
        for file in self._loose:
            with self._reading(file) as data:
                if not any(data["done"][0][0] in span for span in self.done):
                    self._count(data)

    @contextmanager
    def _reading(self, file: Path) -> Iterator[Any]:
        try:
            data = read_json(file)
            require_version(data, _VERSION, "a campaign")
            yield data
        except CampaignError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            cause = error if isinstance(error, ValueError) else f"it is damaged ({error!r})"
            raise CampaignError(f"{file}: {cause}. {_WAY_OUT}") from None

    def _require_same(self, stored: Mapping[str, Any]) -> None:
        for name in {**stored["settings"], **self._settings} if self._settings else ():
            if (old := stored["settings"].get(name)) != (value := self._settings.get(name)):
                raise CampaignError(
                    f"{self.folder} holds a different campaign, with {name} {old} where this one "
                    f"has {value}. {_WAY_OUT}"
                )

    def require_code(self, code: Mapping[str, Source]) -> None:
        """Refuse to go on under other code than before, and store any that has newly run."""
        for name, old in self.code.items():
            # A worker reports only what it has imported, unless it is asked for all that is stored.
            if code.get(name, old if old.file else Source("")).digest != old.digest:
                raise CampaignError(
                    f"{self.folder} holds a different campaign: the code of {name} has changed "
                    f"since it began, or differs on a worker. {_WAY_OUT}"
                )
        if self._is_new:  # Only now is it known that the targets load, and the old one may go.
            self._main.unlink(missing_ok=True)
            self._discard_loose()
        if self._is_new or code.keys() - self.code.keys():
            self.code, self._is_new = {**code, **self.code}, False
            self.fold()

    def _count(self, data: Mapping[str, Any]) -> None:
        spans = [range(start, stop) for start, stop in data["done"]]
        self._include(spans, Tally.from_json(data["tally"]), float(data["seconds"]))

    def _include(self, spans: list[range], tally: Tally, seconds: float) -> None:
        if tally.problems != sum(map(len, spans)):
            raise ValueError(f"it counts {tally.problems} problems for the indices {spans}")
        self.tally.merge(tally)
        self.seconds = max(self.seconds, seconds)
        joined: list[range] = []
        for span in sorted([*self.done, *spans], key=lambda one: one.start):
            start = joined.pop().start if joined and joined[-1].stop == span.start else span.start
            joined.append(range(start, span.stop))
        self.done = joined

    def missing(self, problems: int | None) -> Iterator[range]:
        """The parts of chunks still to run for this many problems, or without end."""
        done, start = list(self.done), 0
        while problems is None or start < problems:
            if done and done[0].start <= start:
                start = done.pop(0).stop
                continue
            limits = [start - start % CHUNK + CHUNK, problems, done[0].start if done else None]
            stop = min(limit for limit in limits if limit is not None)
            yield range(start, stop)
            start = stop

    def add(self, span: range, tally: Tally, seconds: float) -> None:
        """Store a finished chunk. `seconds` is how long the campaign has run in all."""
        file = self._chunks / f"{span.start:015d}.json"
        write_json(file, _stored([span], tally, seconds))
        self._loose.append(file)
        self._include([span], tally, seconds)
        if len(self._loose) >= _LOOSE_CHUNKS:
            self.fold()

    def fold(self) -> None:
        """Bring the main file up to date, and remove the chunk files."""
        identity = {
            "settings": self._settings,
            "code": {name: one.digest for name, one in self.code.items()},
            "files": {name: one.file for name, one in self.code.items()},
        }
        write_json(self._main, identity | _stored(self.done, self.tally, self.seconds))
        self._discard_loose()

    def _discard_loose(self) -> None:
        while self._loose:
            self._loose.pop().unlink(missing_ok=True)


def _stored(spans: list[range], tally: Tally, seconds: float) -> dict[str, Any]:
    done = [[span.start, span.stop] for span in spans]
    return {"version": _VERSION, "done": done, "seconds": seconds, "tally": tally.to_json()}
