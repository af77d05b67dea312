"""The user's own modules: which they are, and importing the very one that a transform names."""

import importlib
import importlib.util
import os
import sys
import sysconfig
import types
from pathlib import Path

_LIBRARIES = (sysconfig.get_path("stdlib"), f"{Path(__file__).parents[2]}{os.sep}")
_added_folders: list[str] = []
_imported_before: dict[str, set[str]] = {}
"""For the folder of the last transform, the modules that the program had by itself."""


def is_users(path: str) -> bool:
    """Tells whether a file is neither an installed library's nor Python's own."""
    return "-packages" not in path and not path.startswith(_LIBRARIES)


def is_users_package(name: str) -> bool:
    """Tells the same of a module at the top, without importing it."""
    if (spec := importlib.util.find_spec(name)) is None:
        return False
    places = list(spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else []))
    return bool(places) and all(is_users(place + os.sep) for place in places)


def users_modules() -> dict[str, str]:
    """Gives the file of each of the user's modules that is imported."""
    modules = ((name, module) for name, module in list(sys.modules.items()) if isinstance(module, types.ModuleType))
    files = {name: file for name, module in modules if isinstance(file := vars(module).get("__file__"), str)}
    return {name: file for name, file in files.items() if is_users(file)}


def import_anew(name: str) -> types.ModuleType:
    """Imports a module by its name or by the path of its file, and not an earlier transform's of the same name."""
    _forget_last_folder()
    path = os.path.abspath(name) if name.endswith(".py") else None
    folder, name = os.path.split(path.removesuffix(".py")) if path else (os.getcwd(), name)
    _imported_before[folder] = set(sys.modules)
    if folder not in sys.path:
        sys.path.append(folder)  # Last, so that a file there cannot stand in for a library.
        _added_folders.append(folder)
    importlib.invalidate_caches()
    return importlib.import_module(name) if path is None or _is_found_at(name, path) else _from_file(path)


def _forget_last_folder() -> None:
    while _imported_before:
        folder, before = _imported_before.popitem()
        for name, file in users_modules().items():
            if name not in before and _is_imported_from(folder, name, file):
                sys.modules.pop(name)
    while _added_folders:
        if (folder := _added_folders.pop()) in sys.path:
            sys.path.remove(folder)


def _is_imported_from(folder: str, name: str, file: str) -> bool:
    start = os.path.join(folder, name.partition(".")[0])
    return file == f"{start}.py" or file.startswith(start + os.sep)


def _is_found_at(name: str, path: str) -> bool:
    spec = importlib.util.find_spec(name) if name.isidentifier() else None
    return spec is not None and spec.origin is not None and os.path.realpath(spec.origin) == os.path.realpath(path)


def _from_file(path: str) -> types.ModuleType:
    """Loads a file whose name another module has. Workers cannot import it, so they get its code."""
    import cloudpickle

    spec = importlib.util.spec_from_file_location("silo_transform", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    cloudpickle.register_pickle_by_value(module)
    return module
