"""Stored files: writing that a crash cannot leave half done, strict JSON, and format versions."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

Json = dict[str, Any]


def encode(value: Any) -> Any:
    """Arrays become lists, and nan and the infinities become strings that `float` reads back."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, (list, tuple)):
        return [encode(entry) for entry in value]
    if isinstance(value, Mapping):
        return {key: encode(entry) for key, entry in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    return value


def require_version(data: object, version: int, what: str) -> None:
    """Raise ValueError unless `data` is a mapping in the given version of its format."""
    if not isinstance(data, Mapping) or "version" not in data:
        raise ValueError(f"this is not {what}: it has no `version` field")
    if data["version"] != version:
        raise ValueError(
            f"got {what} in format version {data['version']!r}, and this release reads version "
            f"{version}; a newer format needs a newer pcd-harness"
        )


def write_files(folder: str | Path, texts: Mapping[str, str]) -> list[Path]:
    """Write each text under its name. No file is replaced until all are on the disk in full."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    partials = {Path(folder, name): Path(folder, f"{name}.{os.getpid()}.partial") for name in texts}
    try:
        for partial, text in zip(partials.values(), texts.values(), strict=True):
            with partial.open("w", encoding="utf-8", newline="\n") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
        for path, partial in partials.items():
            partial.replace(path)
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)
    return list(partials)


def write_json(path: Path, data: Any) -> None:
    """Replace the file by strict JSON, in one step."""
    write_files(path.parent, {path.name: json.dumps(data, allow_nan=False) + "\n"})


def read_json(path: Path) -> Any:
    """The file's content. One that cannot be read raises ValueError."""
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise ValueError(error.strerror) from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"this is not JSON, or it is cut short: {error}") from None
