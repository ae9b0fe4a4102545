"""NumPy's and torch's files, opened without running anything that they hold."""

import math
import pickle
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ._recording import MAX_FILE_BYTES, MAX_STEPS, InputError, check_count, quote

_NPY, _ZIP = b"\x93NUMPY", b"PK"
_PICKLES = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))


def is_binary(head: bytes) -> bool:
    """Whether a file that begins so is for `load_binary`, whatever its extension says."""
    return head.startswith((_NPY, _ZIP + b"\3\4", _ZIP + b"\5\6", *_PICKLES))


def load_binary(path: Path, head: bytes) -> object:
    """Return the array of a .npy, the dict of a .npz, or the object in a .pt."""
    if head.startswith(_NPY):
        with path.open("rb") as file:
            return _load_appended(file, path.stat().st_size)
    if not head.startswith(_ZIP):
        return _load_torch(path)
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            size = sum(member.file_size for member in members)
            if size > MAX_FILE_BYTES:
                raise InputError(f"unpacks to {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}")
            if not any(member.filename.endswith("data.pkl") for member in members):
                return _load_npz(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
        raise InputError(f"the archive is damaged or cut short ({error})") from None
    return _load_torch(path)


def _load_appended(file: IO[bytes], size: int) -> object:
    """`np.save` on an open file adds one array after another. Several are returned as a list."""
    arrays = [_load_npy(file, size)]
    while file.tell() < size:
        if len(arrays) == MAX_STEPS:
            raise InputError(f"holds more than {MAX_STEPS:,} arrays, which is the limit")
        try:
            arrays.append(_load_npy(file, size))
        except InputError as error:
            raise InputError(f"array {len(arrays) + 1}: {error}") from None
    return arrays if len(arrays) > 1 else arrays[0]


def _load_npz(archive: zipfile.ZipFile) -> dict[str, object]:
    members = archive.infolist()
    if len(members) > MAX_STEPS:
        raise InputError(f"holds {len(members):,} arrays, and the limit is {MAX_STEPS:,}")
    arrays: dict[str, object] = {}
    for member in members:
        name = member.filename.removesuffix(".npy")
        if name == member.filename:
            raise InputError(
                f"is an archive, but its {quote(name)} is no array, so it is neither .npz nor .pt. "
                "Unpack it, or save a spreadsheet as CSV"
            )
        with archive.open(member) as file:
            try:
                arrays[name] = _load_npy(file, member.file_size)
            except InputError as error:
                raise InputError(f"array {quote(name)}: {error}") from None
    return arrays


def _load_npy(file: IO[bytes], size: int) -> object:
    start = file.tell()
    try:
        first = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    except Exception as error:  # The header is parsed as Python source, which fails in many ways.
        raise InputError(f"the .npy header is damaged or cut short ({quote(str(error))})") from None
    if dtype.hasobject:
        raise InputError(
            "holds pickled Python objects, which are never loaded. Save an array of numbers; "
            "rows of different lengths make NumPy store objects"
        )
    check_count(math.prod(shape))
    needed, present = math.prod(shape) * dtype.itemsize, size - file.tell()
    if present < needed:
        raise InputError(
            f"is cut short at byte {size:,}: shape {shape} needs {needed:,} bytes of data, "
            f"and {present:,} are there"
        )
    file.seek(start)
    try:
        return np.asarray(npy.read_array(file, allow_pickle=False))
    except (ValueError, OverflowError) as error:
        raise InputError(f"the array is damaged ({error})") from None


def _load_torch(path: Path) -> object:
    import torch

    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            "is damaged, or holds pickled objects other than tensors, lists and dicts, which are "
            "never loaded. Save a tensor with torch.save (torch.from_numpy converts an array)"
        ) from None
    except Exception as error:  # torch gives no common type to the errors of a damaged file.
        cause = quote(str(error) or type(error).__name__)
        raise InputError(f"is damaged, cut short or not from torch.save ({cause})") from None
