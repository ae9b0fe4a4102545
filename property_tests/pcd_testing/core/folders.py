"""Code that is given by its path, and is imported under its own name.

Any other name would break its pickles and its imports of itself, and numba would write that name
into the user's cache. Where the name is taken, as by a second version of the code, the modules
stand in for their namesakes only while the code runs.
"""

import importlib
import importlib.util
import pkgutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_IN_USE = {*sys.stdlib_module_names, "__main__", "pcd_testing", "pcd_reference"}


class Root:
    """An outermost package, or a file that is in none, with the modules that lie beside it."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, path.name if path.is_dir() else path.stem
        self._file = path / "__init__.py" if path.is_dir() else path
        self._own: set[str] = set()
        self._contested: set[str] = set()
        self._set_aside: dict[str, ModuleType] | None = {}
        search_last(Path.cwd())  # A target given by a bare name may be there, and keeps that name.
        search_last(path.parent)
        importlib.invalidate_caches()
        for one in pkgutil.iter_modules([str(path.parent)]):
            self._claim(one.name, one.ispkg)
        if self.name not in self._own or _file_of(self._find(self.name)) != self._file:
            self.name = f"_target_{zlib.crc32(bytes(path)):08x}"

    def _claim(self, name: str, is_package: bool) -> None:
        """Only the root package hides a library, since a file may be named for one it wraps."""
        if name in sys.modules:
            other = getattr(sys.modules[name], "__spec__", None)
        else:
            other = importlib.util.find_spec(name)
        is_contested = _file_of(other) != _file_of(self._find(name))
        is_library = (
            name in _IN_USE
            or not _LIBRARY_FOLDERS.isdisjoint(_file_of(other).parts)
            or (is_contested and not is_package and _file_of(other).stem == "__init__")
        )
        if not is_library or (is_package and name == self.name):
            self._own.add(name)
            self._contested |= {name} if is_contested else set()

    def _find(self, name: str) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(self.path.parent)])

    def import_module(self, inner: str) -> ModuleType:
        """Import the root, or the module `inner` of it, such as `.sub.solver`."""
        search_last(self.path.parent)
        with self.standing_in():
            if self.name not in self._own:
                _execute(self.name, self._file)
            return importlib.import_module(self.name + inner)

    def modules(self) -> dict[str, ModuleType]:
        """Those that have been imported, by names that are the same on any machine."""
        with self.standing_in():
            found = _modules_of({*self._own, self.name})
        return {name.replace(self.name, self.path.stem, 1): one for name, one in found.items()}

    @contextmanager
    def standing_in(self) -> Iterator[None]:
        """Inside this, an import finds its modules, and no namesake."""
        if not self._contested or self._set_aside is None:
            yield
            return
        namesakes = _exchange(self._contested, self._set_aside)
        self._set_aside = None
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._set_aside = _exchange(self._contested, namesakes)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Python's import system asks this first, while the root stands in."""
        return self._find(name) if name in self._contested else None


def locate(place: str) -> tuple[Root, str]:
    """The root that holds a file or a package's folder, and the rest of the module's name."""
    path = Path(place).expanduser().resolve()
    if not path.exists():
        raise FileNotFoundError(f"there is no file or folder {path}")
    if path.is_dir() and not (path / "__init__.py").is_file():
        raise ImportError(f"{path} is not a package: it has no __init__.py")
    path, inner = path.parent if path.name == "__init__.py" else path, ""
    while (path.parent / "__init__.py").is_file():
        path, inner = path.parent, f".{path.name if path.is_dir() else path.stem}{inner}"
    return _root(path), inner


def search_last(folder: Path) -> None:
    """Let an import find the modules of a folder, if nothing else has their names."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


_root = cache(Root)


def _file_of(spec: ModuleSpec | None) -> Path:
    return Path(spec.origin).resolve() if spec and spec.origin else Path()


@cache
def _execute(name: str, file: Path) -> None:
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not a Python file")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def _modules_of(names: set[str]) -> dict[str, ModuleType]:
    starts = tuple(names)  # The first test is quick, and rules out most of the thousands.
    return {
        name: sys.modules[name]
        for name in list(sys.modules)
        if name.startswith(starts) and name.partition(".")[0] in names
    }


def _exchange(names: set[str], modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
    """Put these modules in the place of those that have the names, and return those."""
    before = {name: sys.modules.pop(name) for name in _modules_of(names)}
    sys.modules.update(modules)
    return before
