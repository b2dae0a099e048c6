"""Importing a user's modules from beside a job, as their files are now."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

import cloudpickle

_NEVER_AFRESH = ("__main__", "coexdbscan")
# Modules that were imported from beside a job, and that the next job must not inherit.
_imported: set[str] = set()


def _is_beside(name: str, file: object, folder: Path) -> bool:
    """Whether a module's file is one that `folder` gives when it is on the path."""
    package = name.partition(".")[0]
    if not isinstance(file, str) or package in _NEVER_AFRESH:
        return False
    return Path(file) == folder / f"{package}.py" or Path(file).is_relative_to(folder / package)


def _modules_beside(folder: Path) -> dict[str, ModuleType]:
    """The loaded ones. A package without `__init__.py` has only a folder."""
    found = {}
    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})
        place = attributes.get("__file__") or next(iter(attributes.get("__path__") or ()), None)
        if _is_beside(name, place, folder):
            found[name] = module
    return found


def _namesakes(name: str, folder: Path) -> dict[str, ModuleType]:
    """The loaded modules, from whatever folder, that would hide this folder's `name`."""
    package = name.partition(".")[0]
    files = folder / f"{package}.py", folder / package / "__init__.py"
    if package in (*_NEVER_AFRESH, *sys.stdlib_module_names) or not any(map(Path.exists, files)):
        return {}
    loaded = list(sys.modules.items())
    return {each: module for each, module in loaded if each.partition(".")[0] == package}


class _SourceLoader(SourceFileLoader):
    """Python trusts a .pyc if the source has the same size and was saved in the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _SourceFinder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        if not _is_beside(name, spec.origin, self.folder):
            return None
        spec.loader = _SourceLoader(name, spec.loader.path)
        return spec


def import_beside(name: str, folder: Path) -> ModuleType:
    """Import with `folder` on the path. What is found there is sent to workers by value.

    Modules that the program imported for itself may be out of date, or another folder's. They are
    set aside meanwhile, and the program keeps them.
    """
    while _imported:
        sys.modules.pop(_imported.pop(), None)
    set_aside = _modules_beside(folder) | _namesakes(name, folder)
    for each in set_aside:
        del sys.modules[each]
    finder = _SourceFinder(folder)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    finally:
        sys.path.remove(str(folder))
        sys.meta_path.remove(finder)
        for each, module in _modules_beside(folder).items():
            cloudpickle.register_pickle_by_value(module)
            _imported.add(each)
        _imported.difference_update(set_aside)
        sys.modules.update(set_aside)
