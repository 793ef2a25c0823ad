"""Ships the caller's own modules with a call of muster.run, and has ranks import those copies."""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import importlib.util
import json
import os
import pkgutil
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

INDEX = "muster-modules.json"
IGNORE_FILES = ".gitignore", ".musterignore"


def _is_installed(folder: Path) -> bool:
    return (
        not {"site-packages", "dist-packages"}.isdisjoint(folder.parts)
        or folder.is_relative_to(sysconfig.get_path("stdlib"))
        or any(folder.glob("*.dist-info"))
    )


def _walk(name: str, path: Path) -> Iterator[tuple[str, Path]]:
    """A folder without __init__.py may hold a data set, so it counts only if it was imported."""
    if not os.access(path, os.R_OK):
        return
    if path.suffix == ".py" and path.is_file():
        # Python prefers a compiled module of the same name.
        if not any(
            path.with_suffix(end).exists() for end in importlib.machinery.EXTENSION_SUFFIXES
        ):
            yield name.removesuffix(".__init__"), path
    elif (name in sys.modules or os.path.isfile(path / "__init__.py")) and path.is_dir():
        for inner in sorted(path.iterdir()):
            if inner.stem.isidentifier():
                yield from _walk(f"{name}.{inner.stem}", inner)


def _places(name: str) -> list[Path]:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec and spec.submodule_search_locations is not None:
        return [Path(folder).absolute() for folder in spec.submodule_search_locations]
    return [Path(spec.origin).absolute()] if spec and spec.origin and spec.has_location else []


def _own_modules() -> Iterator[tuple[str, Path, Path]]:
    """Each one's name, file and top folder. A function may import more than its caller has."""
    folders = [path for path in map(os.path.abspath, sys.path) if not _is_installed(Path(path))]
    names = {module.name for module in pkgutil.iter_modules(folders)}
    names |= {name.partition(".")[0] for name in list(sys.modules)}
    script = os.path.abspath(getattr(sys.modules["__main__"], "__file__", None) or "")
    for name in sorted(names - {"muster", "__main__", "__mp_main__"}):
        for place in _places(name):
            if place.stem == name and str(place) != script and not _is_installed(place.parent):
                yield from ((inner, file, place.parent) for inner, file in _walk(name, place))


def gather(folder: Path) -> bool:
    """Copies their sources there, with the lists of what to ignore. False if there are none."""
    index: dict[str, tuple[str, str]] = {}
    tops: dict[Path, Path] = {}
    sources: dict[Path, Path] = {}
    for name, file, top in _own_modules():
        if name in index:
            continue
        top_copy = tops.setdefault(top, Path(str(len(tops))))
        copy = top_copy / file.relative_to(top)
        index[name] = str(copy), str(file)
        sources[copy] = file
        for ignore_file in IGNORE_FILES:
            sources[top_copy / ignore_file] = top / ignore_file
            sources[copy.parent / ignore_file] = file.parent / ignore_file
    for copy, file in sources.items():
        if file.is_file():
            (folder / copy).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / copy)
    (folder / INDEX).write_text(json.dumps(index))
    return bool(index)


class _Loader(importlib.machinery.SourceFileLoader):
    def get_resource_reader(self, name: Any = None) -> Any:
        origin = sys.modules[self.name].__file__ or self.path
        loader: Any = importlib.machinery.SourceFileLoader(self.name, origin)
        return loader.get_resource_reader(self.name)


class _Finder(importlib.abc.MetaPathFinder):
    """A module's code comes from its copy. Its __file__ is the caller's, or else that of this
    host's own version, so that it finds its data and its compiled extensions beside it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.index: dict[str, list[str]] = json.loads((folder / INDEX).read_text())
        self.paths = {os.path.realpath(path) for path in sys.path}

    def _is_another(self, name: str, path: Sequence[str] | None, copy: Path) -> bool:
        """Whether the name now means other code, in a folder that the rank has put on sys.path,
        as torch.hub does."""
        depth = 1 if copy.stem == "__init__" else 0
        if path is not None:
            return str(copy.parents[depth]) not in path
        added = [entry for entry in sys.path if os.path.realpath(entry) not in self.paths]
        there = importlib.machinery.PathFinder.find_spec(name, added)
        if not there or not there.origin:
            return False
        return there == importlib.machinery.PathFinder.find_spec(name)

    def _place(self, name: str, path: Sequence[str] | None, copy: Path) -> Path:
        original = Path(self.index[name][1])
        if os.path.exists(original):
            return original
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path)
                own = Path(spec.origin) if spec and spec.origin else copy
                if own.name == copy.name and not own.is_relative_to(self.folder):
                    return own
        return original if os.path.isdir(original.parent) else copy

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self.index or not (copy := self.folder / self.index[name][0]).exists():
            return None
        if self._is_another(name, path, copy):
            return None
        file = self._place(name, path, copy)
        folders = [*dict.fromkeys([str(file.parent), str(copy.parent)])]
        return importlib.util.spec_from_file_location(
            name,
            file,
            loader=_Loader(name, str(copy)),
            submodule_search_locations=folders if copy.stem == "__init__" else None,
        )


def use_copies(paths: list[str], working_dir: str | None, modules: str | None) -> None:
    """In a rank. `paths` is the caller's sys.path, `working_dir` its working_dir=, and `modules`
    what it gathered, if that was not shipped."""
    sys.path += [path for path in paths if path not in sys.path]
    folder = Path(modules or os.environ.get("MUSTER_WORKING_DIR", os.devnull))
    if working_dir:
        reals = (Path(path).resolve() for path in paths)
        inside = (
            path.relative_to(working_dir) for path in reals if path.is_relative_to(working_dir)
        )
        sys.path[:0] = [str(folder / path) for path in inside if (folder / path).exists()]
    elif (folder / INDEX).exists():
        # For packages without __init__.py, and for interpreters that the rank starts.
        sys.path += sorted(str(top) for top in folder.iterdir() if top.is_dir())
        sys.meta_path.insert(0, _Finder(folder))
