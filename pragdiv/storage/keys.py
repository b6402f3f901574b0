"""What a key holds: settings, the content of files, and the code that computes the value.

Code is taken as it is loaded, and not from its file. In a notebook the two differ after every edit, and a
class may have no file. Comments and line numbers are no part of it.
"""

import dis
import hashlib
import importlib
import importlib.util
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from pragdiv.storage.files import file_digest, fingerprint

Digests = Callable[[Iterable[str]], dict[str, str]]

# These hold, check and announce values, and compute none.
PLUMBING = ("pragdiv.storage", "pragdiv.errors", "pragdiv.progress", "pragdiv.processes")
# These import Numba, which most runs never need. They count by their file, as they do for Numba's own cache.
COMPILED = ".kernels"
# A config may name their classes, but they are too large to follow.
FRAMEWORKS = ("torch", "torchvision", "transformers", "timm", "pytorch_lightning", "numpy", "scipy", "spacy")
MAX_FOLDER_ENTRIES = 1000  # a larger folder counts by its path alone


@dataclass
class OwnCode:
    """The digest of each of pragdiv's modules, with the modules that it reaches.

    They are kept while `is_fixed`, which ends with the first sight of a user's code, as that may change ours.
    """

    is_fixed: bool = False
    modules: dict[str, tuple[str, set[str]]] = field(default_factory=dict)


def key_of(parts: Iterable[Any], digests: Digests, own_code: OwnCode) -> str:
    """Use it as `Cache.key`."""
    describe = _Description(digests, own_code)
    described = [describe(part) for part in parts]
    return fingerprint(described, describe.own_modules())


def named_files(setting: Any) -> list[Path]:
    """The files and folders that the texts in a setting name."""
    if isinstance(setting, Mapping | list | tuple):
        members = setting.values() if isinstance(setting, Mapping) else setting
        return [path for member in members for path in named_files(member)]
    with suppress(OSError, ValueError, RuntimeError):  # what is too long or odd to be a path names none
        if isinstance(setting, str) and setting.strip("./~") and Path(setting).expanduser().exists():
            return [Path(setting).expanduser()]
    return []


def is_own(module: str | None) -> bool:
    return str(module).partition(".")[0] == "pragdiv"


class _Description:
    """Turns values into JSON. Of pragdiv it takes whole modules, and of a user's code all that it refers to.

    `whose` says where a value was found: in a `key`, in one of our `own` modules, or in a `user`'s code.
    """

    def __init__(self, digests: Digests, own_code: OwnCode) -> None:
        self._digests, self._own_code = digests, own_code
        self._own: set[str] = set()
        self._packages: set[str] = set()  # a user's, though installed
        self._seen: dict[int, tuple[int, Any]] = {}  # the object is kept, so that its id is not reused

    def __call__(self, value: Any, whose: str = "key") -> Any:
        if isinstance(value, str) and whose == "user":
            return [value, *(self._content(path) for path in named_files(value))]
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, Path):
            return value.name if whose == "own" else self._content(value)
        if isinstance(value, tuple | list) and whose != "user":
            return [self(member, whose) for member in value]
        if isinstance(value, set | frozenset):
            return sorted((self(member, whose) for member in value), key=repr)
        if type(value) is dict and whose != "user":
            return {str(key): self(member, whose) for key, member in value.items()}
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, type | FunctionType):
            return self._definition(value, whose)
        if (wrapped := _wrapped(value)) is not None:
            return self(wrapped, whose)
        return self._once(value, lambda: self._object(value, whose))

    def own_modules(self) -> dict[str, str]:
        """Those that were reached, and all that they import."""
        described, reached, known = dict[str, str](), self._own, self._own_code
        while names := reached - described.keys():
            name = min(names)
            if not known.is_fixed or name not in known.modules:
                self._own, self._seen = set(), {}
                known.modules[name] = self._own_module(name), self._own
            described[name], further = known.modules[name]
            reached |= further
        return described

    def _own_module(self, name: str) -> str:
        if name.endswith(COMPILED):
            return _source_when_first_seen(name) + _source_when_first_seen(f"pragdiv{COMPILED}")
        members = {} if name.startswith(PLUMBING) else _members(importlib.import_module(name))
        return fingerprint({key: self._own_member(name, own) for key, own in members.items()})

    def _own_member(self, module: str, member: Any) -> Any:
        if isinstance(member, type) and member.__module__ == module:
            members = {key: self._own_member(module, own) for key, own in _members(member).items()}
            return [self(member.__bases__, "own"), members]
        if isinstance(member, FunctionType) and _module_of(member) == module:
            digest, _, imports = _read_code(member.__code__)
            self._own.update(name for imported in imports for name in _imported(imported, module, is_own))
            return [digest, self([member.__defaults__, member.__kwdefaults__], "own")]
        is_patch = isinstance(member, FunctionType) and self._is_users(_module_of(member))
        if not is_patch and (wrapped := _wrapped(member)) is not None:
            return [self._own_member(module, part) for part in wrapped]
        return self(member, "own")

    def _definition(self, value: type | FunctionType, whose: str) -> Any:
        module = _module_of(value)
        if is_own(module):
            self._own.add(module)
            return [module, value.__qualname__]
        if whose == "key" and module.partition(".")[0] not in (*FRAMEWORKS, *sys.stdlib_module_names):
            self._packages.add(module.partition(".")[0])
        if not self._is_users(module):
            return [value.__qualname__, self(_wrapped(value), whose), whose == "user" and _version(module)]
        self._own_code.is_fixed = False
        if isinstance(value, type):
            return self._once(
                value, lambda: [value.__name__, self([value.__bases__, _members(value)], "user")]
            )
        return self._once(value, lambda: self._function(value))

    def _function(self, function: FunctionType) -> Any:
        digest, names, imports = _read_code(function.__code__)
        scope = function.__globals__
        used = {name: scope[name] for name in names if name in scope and not name.startswith("__")}
        if "globals" in names:
            used = _members(scope)
        for imported in imports:
            modules = _imported(imported, _module_of(function), lambda n: is_own(n) or self._is_users(n))
            used |= {f"import {name}": sys.modules[name] for name in modules}
        packages = [own.__name__ for own in used.values() if isinstance(own, ModuleType)]
        for package in packages:  # it grows, for `a.b.c.function()`
            inner = [own for name in names if (own := f"{package}.{name}") in sys.modules]
            used |= {name: sys.modules[name] for name in inner if is_own(name) or self._is_users(name)}
            packages += inner
        enclosed = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                enclosed.append(cell.cell_contents)
        return [digest, self([used, enclosed, function.__defaults__, function.__kwdefaults__], "user")]

    def _module(self, module: ModuleType) -> Any:
        if is_own(module.__name__):
            self._own.add(module.__name__)
        elif self._is_users(module.__name__):
            return self._once(module, lambda: self(_members(module), "user"))
        return module.__name__

    def _object(self, value: Any, whose: str) -> Any:
        kind, module = type(value), _module_of(type(value))
        if kind is dict:
            return [[self(key), self(member, whose)] for key, member in value.items()]
        if kind in (list, tuple):
            return [self(member, whose) for member in value]
        if isinstance(value, re.Pattern):
            return [repr(value.pattern), value.flags]
        if isinstance(value, bytes):
            return hashlib.sha256(value).hexdigest()
        if module.startswith(PLUMBING) or (whose == "own" and not is_own(module)):
            return kind.__name__
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            content = value.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().tobytes()
            return self([str(value.dtype), tuple(value.shape), content])
        described = self(kind, whose)
        whose = "user" if self._is_users(module) else whose
        return [described, self(_state(value), whose)]

    def _content(self, path: Path) -> Any:
        if not path.is_dir():
            return self._digests([str(path)])[str(path)] if path.is_file() else None
        entries = list(itertools.islice(path.rglob("*"), MAX_FOLDER_ENTRIES + 1))
        if len(entries) > MAX_FOLDER_ENTRIES:
            return str(path.resolve())
        digests = self._digests(str(entry) for entry in entries if entry.is_file())
        return {os.path.relpath(file, path): digest for file, digest in digests.items()}

    def _once(self, value: Any, describe: Callable[[], Any]) -> Any:
        """What refers to itself, or is met again, gets its number."""
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return describe()

    def _is_users(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package in self._packages or package == "__main__":
            return True
        return not is_own(package) and package not in sys.stdlib_module_names and not _is_installed(package)


@cache
def _source_when_first_seen(module: str) -> str:
    return file_digest(Path(__file__).parents[2].joinpath(*module.split(".")).with_suffix(".py"))


@cache
def _read_code(code: CodeType) -> tuple[str, tuple[str, ...], tuple[tuple[str, tuple[str, ...]], ...]]:
    """Its digest, the names that it uses, and each module that it imports with the names taken from it."""
    inner = [_read_code(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    constants = [
        sorted(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)
        for constant in code.co_consts
        if not isinstance(constant, CodeType)
    ]
    imports = []
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, taken, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                imports.append(("." * level.argval + step.argval, taken.argval or ()))
    plain = [code.co_code.hex(), code.co_exceptiontable.hex(), code.co_names, code.co_varnames, constants]
    return (
        fingerprint(plain, [digest for digest, _, _ in inner]),
        tuple(dict.fromkeys([*code.co_names, *(name for _, names, _ in inner for name in names)])),
        (*imports, *(imported for _, _, own in inner for imported in own)),
    )


def _imported(
    statement: tuple[str, tuple[str, ...]], within: str, wanted: Callable[[str], bool]
) -> list[str]:
    """Carries out an import inside a function, so that a key is the same before and after its first call."""
    with suppress(ImportError):
        package = getattr(sys.modules.get(within), "__package__", None)
        if wanted(name := importlib.util.resolve_name(statement[0], package)):
            if is_own(name) and name.endswith(COMPILED):
                return [name]
            __import__(name, fromlist=statement[1])
            return [name, *(f"{name}.{own}" for own in statement[1] if f"{name}.{own}" in sys.modules)]
    return []


def _members(namespace: Any) -> dict[str, Any]:
    """Without Python's own notes, and the submodules that a package gains as they are imported."""
    members = namespace if isinstance(namespace, dict) else vars(namespace)
    submodule = f"{members.get('__name__')}."
    return {
        name: member
        for name, member in sorted(members.items())
        if (not name.startswith(("__", "_abc_")) or isinstance(member, FunctionType))
        and not (isinstance(member, ModuleType) and member.__name__.startswith(submodule))
    }


def _wrapped(value: Any) -> list[Any] | None:
    """The functions and arguments behind a method, a property or a decorator."""
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, classmethod | staticmethod):
        return [value.__func__]
    inner = getattr(value, "__dict__", {}).get("__wrapped__") if callable(value) else None
    return None if inner is None else [inner]


def _state(value: Any) -> Any:
    """What pickle would keep of an object, less what it has worked out from the rest."""
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # a lock, an open file or a connection, each with an error of its own
        return None
    if isinstance(reduced, str):
        return reduced
    _, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    if isinstance(state, dict):
        state = {
            k: v for k, v in state.items() if not isinstance(getattr(type(value), k, 0), cached_property)
        }
    return [arguments, state, list(items or ()), list(pairs or ())]


def _module_of(value: Any) -> str:
    # A decorator copies `__module__` from the function that it wraps.
    return str(value.__globals__.get("__name__") if isinstance(value, FunctionType) else value.__module__)


@cache
def _is_installed(package: str) -> bool:
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(package):
            places = [spec.origin or "", *(spec.submodule_search_locations or ())]
            return any({"site-packages", "dist-packages"} & set(Path(place).parts) for place in places)
    return False


def _version(module: str) -> str:
    return str(getattr(sys.modules.get(module.partition(".")[0]), "__version__", ""))
