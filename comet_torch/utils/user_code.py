"""Import and hash the user's code, such as a custom ranker or meta-feature.

The hashes are part of the cache keys of stored results, so a stale result is never reused.
"""

import dis
import hashlib
import inspect
import linecache
import pickle
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from joblib.hashing import NumpyHasher

from comet_torch.utils.serialization import CHECKPOINT_DIRECTORY, PACKAGE_DIRECTORY

_INSTALL_DIRECTORIES = frozenset({"site-packages", "dist-packages"})
_IMPORT_LEVELS = (0, 1, 2)  # As in `import a`, `from . import a` and `from .. import a`.


@cache
def hash_package() -> str:
    """Return a hash of this package's source files and shipped checkpoints."""
    digest = hashlib.sha256()
    sources = sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    for path in [*sources, *sorted(CHECKPOINT_DIRECTORY.glob("*.safetensors"))]:
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def hash_user_code(root: Any) -> str:
    """Return a hash of a function or object, and of the user's code and data that it references.

    It follows globals, closures, defaults, attributes, base classes and imports. Other installed
    packages count by name and version, and this package by name; see `hash_package`.
    """
    return _CodeHasher(root).hash(root)


class _CodeHasher(NumpyHasher):
    """A joblib hasher that hashes functions, classes and modules by content, not by name."""

    def __init__(self, root: Any) -> None:
        super().__init__("sha256")
        self._root_package = str(getattr(root, "__module__", "")).partition(".")[0]
        self._visited: dict[int, Any] = {}  # The values keep the ids from being reused.

    def save(self, obj: Any) -> None:
        description = self._describe(obj)
        try:
            super().save(description)
        except TypeError, pickle.PicklingError:  # A lock, an open file or a connection.
            super().save(type(obj).__qualname__)

    def _describe(self, value: Any) -> Any:
        """Return a picklable value that changes whenever the behavior of `value` may change."""
        if isinstance(value, FunctionType | type):
            if id(value) in self._visited:
                return value.__qualname__
            self._visited[id(value)] = value
            if isinstance(value, type):
                return self._describe_class(value)
            return self._describe_function(value)
        match value:
            case ModuleType():
                return self._describe_module(value.__name__)
            case CodeType():
                return value.co_code, value.co_consts, value.co_names
            case frozenset():
                return set(value)  # joblib sorts only sets.
            case property():
                return (value.fget,)
            case cached_property():
                return (value.func,)
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            return value.tolist()  # A pickled tensor contains its memory address.
        if callable(value) and (wrapped := inspect.unwrap(value)) is not value:
            return (wrapped,)  # As from functools.cache, which pickles by name.
        return value

    def _is_user_module(self, name: str) -> bool:
        """Return whether module `name` is in the root's package, or is no installed library."""
        package = name.partition(".")[0]
        if package == PACKAGE_DIRECTORY.name or package in sys.stdlib_module_names:
            return False
        path = Path(getattr(sys.modules.get(name), "__file__", None) or "")
        return package == self._root_package or _INSTALL_DIRECTORIES.isdisjoint(path.parts)

    def _describe_module(self, name: str) -> tuple[str, Any]:
        """Return a module's name, with its source if it is the user's and otherwise its version."""
        if self._is_user_module(name):
            return name, _read_source(getattr(sys.modules.get(name), "__file__", None) or "")
        return name, str(getattr(sys.modules.get(name.partition(".")[0]), "__version__", ""))

    def _describe_class(self, cls: type) -> tuple:
        """Return a class's name, with its bases and members if it is the user's."""
        if not self._is_user_module(cls.__module__):
            return cls.__qualname__, self._describe_module(cls.__module__)
        members = {
            name: member
            for name, member in vars(cls).items()
            if not name.startswith("__") or isinstance(member, FunctionType)
        }
        return cls.__qualname__, cls.__bases__, members

    def _describe_function(self, function: FunctionType) -> tuple:
        """Return a function's name, with its code and references if it is the user's."""
        module_name = function.__globals__.get("__name__", "")
        identity = function.__qualname__, getattr(function, "__wrapped__", None)
        if not self._is_user_module(module_name):
            return identity, self._describe_module(module_name)
        names = sorted({name for code in _walk_code(function.__code__) for name in code.co_names})
        references = [function.__globals__[name] for name in names if name in function.__globals__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable is not assigned yet.
                references.append(cell.cell_contents)
        references += _import_local_modules(function, names)
        for reference in references:  # It grows, to follow `package.module.function`.
            if isinstance(reference, ModuleType) and self._is_user_module(reference.__name__):
                members = [vars(reference)[name] for name in names if name in vars(reference)]
                references += [m for m in members if not any(m is r for r in references)]
        defaults = function.__defaults__, function.__kwdefaults__
        source = _read_source(function.__code__.co_filename)
        return identity, source, function.__code__, defaults, references


def _read_source(path: str) -> str:
    """Return the text of a file or of a notebook cell, or "" if there is none."""
    linecache.checkcache(path)
    return "".join(linecache.getlines(path))


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the code of each function or class that is nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _import_local_modules(function: FunctionType, names: list[str]) -> list[ModuleType]:
    """Return the modules that the body of `function` imports. `names` may include submodules."""
    modules = []
    for code in _walk_code(function.__code__):
        imports = [op.argval for op in dis.get_instructions(code) if op.opname == "IMPORT_NAME"]
        for module_name, level in product(imports, _IMPORT_LEVELS):
            with suppress(ImportError, ValueError):  # Another level, or an optional import.
                modules.append(__import__(module_name, function.__globals__, None, names, level))
    return modules


def import_object(name: str) -> Any:
    """Return the object named "MODULE:NAME", or raise ValueError.

    This runs code, so `name` may come only from a caller or a command-line argument, and
    never from a stored file.
    """
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"{name} could not be imported as MODULE:NAME: {error}.") from error
