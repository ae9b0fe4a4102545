"""Writing that a crash cannot leave half done, and reading JSON that may be damaged."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any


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
