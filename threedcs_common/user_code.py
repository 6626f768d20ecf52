"""Import the Python files and modules that users name on a command line, such as their checks and models."""

import hashlib
import importlib
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from threedcs_common.errors import CannotRun

_MODULES_BEFORE: dict[Path, set[str]] = {}
"""For a folder that we added to `sys.path`, the modules that had been imported until then."""


def source_name(source: str | os.PathLike[str] | ModuleType) -> str:
    """Return a file's absolute path or a module's name. Either means the same in a worker process."""
    name = source.__name__ if isinstance(source, ModuleType) else os.fspath(source)
    is_file = name.endswith(".py") or os.path.isfile(name) or not name.replace(".", "").isidentifier()
    if not is_file and os.path.isfile(f"{name}.py") and name not in sys.modules:
        is_file, name = True, f"{name}.py"  # A command does not have the working folder on its path.
    return os.path.abspath(os.path.expanduser(name)) if is_file else name


def load(source: str, what: str, *, folder: Path | None = None, keep_on_path: bool = False) -> ModuleType:
    """Import a result of `source_name`, or raise `CannotRun`, which says that `what` could not be loaded.

    A file is run again on each call, and may import its neighbours. A module may also lie in `folder`, by
    default the working one. `keep_on_path` is for code that imports its neighbours only once it is called.
    """
    is_file = os.path.isabs(source)
    if is_file and not os.path.isfile(source):
        raise CannotRun(f"there is no file {source} to load {what} from")
    home = Path(source).parent if is_file else folder or Path.cwd()
    _forget_neighbours_outside(home)
    was_added = _add_to_path(home)
    try:
        return _run_file(Path(source)) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == source]
        line = f", line {frames[-1].lineno}" if frames else ""
        cause = traceback.format_exception_only(error)[-1].strip()
        raise CannotRun(f"cannot load {what} from {source}{line}: {cause}") from error
    finally:
        if was_added and not keep_on_path and str(home) in sys.path:
            sys.path.remove(str(home))


def _forget_neighbours_outside(folder: Path) -> None:
    """Forget the modules imported from earlier folders, since this one may have some of the same name."""
    for earlier in [other for other in _MODULES_BEFORE if other != folder]:
        for name in sys.modules.keys() - _MODULES_BEFORE.pop(earlier):
            top = earlier / name.partition(".")[0]
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            if file == top.with_suffix(".py") or file.is_relative_to(top):
                del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if entry != str(earlier)]


def _add_to_path(folder: Path) -> bool:
    """Put a folder on the import path, and say whether it was missing.

    It comes last, so that it hides no installed package, unless the program's own folder would hide it.
    """
    if str(folder) in sys.path:
        return False
    own_folder = Path(sys.path[0] or os.curdir)
    modules = (*folder.glob("*.py"), *folder.glob("*/__init__.py"))
    is_hidden = any((own_folder / module.relative_to(folder)).exists() for module in modules)
    sys.path.insert(0 if is_hidden else len(sys.path), str(folder))
    _MODULES_BEFORE.setdefault(folder, set(sys.modules))
    return True


def _run_file(path: Path) -> ModuleType:
    if path.suffix != ".py":
        raise ImportError("its name must end in .py")
    # Dataclasses look their module up by name, so it gets one that hides no other module.
    name = f"users_{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    # Compiling the file here leaves no __pycache__ beside it, and never runs the code of an earlier edit.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
