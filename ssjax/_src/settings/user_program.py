"""A user's file together with the modules of their own that it imports.

A module is the user's own unless it is in the standard library, or where pip has put libraries.
Such modules are imported from the bytes that were read, under a private name. So an edit cannot
reach a program that is running, and two versions of one module can be in use at once.
"""

import ast
import builtins
import dataclasses
import functools
import hashlib
import importlib.abc
import importlib.machinery
import importlib.util
import pathlib
import sys
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ssjax._src.errors import UserError

# These are shared with the lab, so they count as installed even in a clone of their own.
_SHARED = {"__main__", "ssjax", "jax", "jaxlib", "flax", "optax", "orbax", "numpy"}

# By digest: the programs that have run.
_loaded: dict[str, types.ModuleType] = {}
# The places that their code says it is from.
executed_files: set[str] = set()


@dataclasses.dataclass(frozen=True)
class Program:
    """`modules` has each one's source by a path such as `losses/focal.py`. `places` says where
    each was read."""

    source: bytes
    modules: Mapping[str, bytes]
    places: Mapping[str, pathlib.Path]

    @classmethod
    def of(cls, source: bytes, path: str) -> "Program":
        """Follows every `import` in the file, and in the modules that this finds."""
        folder, modules, places = pathlib.Path(path).parent, {}, {}
        names = list(_imports(source, ""))
        while names:
            for key, place in _files_of(names.pop(), folder):
                if key not in modules:
                    modules[key], places[key] = place.read_bytes(), place
                    names += _imports(modules[key], ".".join(key.split("/")[:-1]))
        return cls(source, modules, places)

    @functools.cached_property
    def digest(self) -> str:
        """The file's, and after an underscore that of its modules, if it has any."""
        listing = repr(sorted((key, _hash(source)) for key, source in self.modules.items()))
        return _hash(self.source) + f"_{_hash(listing.encode())}" * bool(self.modules)

    @property
    def has_run(self) -> bool:
        return self.digest in _loaded

    def run(self, path: str) -> types.ModuleType:
        """The file as a module. It is executed unless an equal program has been."""
        if not self.has_run:
            module = types.ModuleType(f"ssjax_user_{self.digest}")
            sys.modules[module.__name__] = module  # Dataclasses look their module up there.
            _Importer(self, pathlib.Path(path).parent).execute(module, self.source, path)
            _loaded[self.digest] = module
        return _loaded[self.digest]


def _hash(source: bytes) -> str:
    """Line ends do not count, since a checkout on another system may change them."""
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()[:16]


@functools.lru_cache(maxsize=1024)
def _imports(source: bytes, package: str) -> tuple[str, ...]:
    """The full names that the code may import. In `from a import b`, `a.b` may be a module."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # Running it will say where.
        return ()
    names: list[str] = []
    for node in nodes:
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom() if node.level <= len(package and package.split(".")):
                parent = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
                names += [f"{parent}.{alias.name}" for alias in node.names]
            case ast.Call(
                ast.Attribute(attr="import_module") | ast.Name("import_module"),
                [ast.Constant(str(name))],
            ):
                names.append(name)
    return tuple(names)


def _own_top(name: str, folder: pathlib.Path | None = None) -> pathlib.Path | None:
    """The file or folder of a top-level module, if it is the user's. One in `folder` is nearest."""
    if name in _SHARED or name in sys.stdlib_module_names or not name.isidentifier():
        return None
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # A program has put something of its own in `sys.modules`.
        return None
    found = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    usual = pathlib.Path(found).absolute() if found else None
    if spec and (not usual or _holds_installed(usual.parent)):
        return None
    if folder and (folder / name / "__init__.py").is_file():
        return folder / name
    places = [folder and folder / f"{name}.py", usual, folder and folder / name]
    return next((p for p in places if p and (p.is_dir() or _is_source(p))), None)


@functools.cache
def _holds_installed(folder: pathlib.Path) -> bool:
    is_usual = {"site-packages", "dist-packages"} & set(folder.parts)
    return bool(is_usual) or any(folder.glob("*.dist-info"))


def _is_source(path: pathlib.Path) -> bool:
    return path.suffix == ".py" and path.is_file()


def _files_of(name: str, folder: pathlib.Path) -> Iterator[tuple[str, pathlib.Path]]:
    """The user's files that importing this name runs: its packages', and its own."""
    parts = name.split(".")
    if not (top := _own_top(parts[0], folder)):
        return
    for count in range(1, len(parts) + 1):
        key = "/".join(parts[:count])
        place = top.with_suffix("").joinpath(*parts[1:count])
        if _is_source(place / "__init__.py"):
            yield f"{key}/__init__.py", place / "__init__.py"
        elif _is_source(file := place.parent / f"{place.name}.py"):
            yield f"{key}.py", file
            return


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Serves a program's modules as those of a package of its own."""

    def __init__(self, program: Program, folder: pathlib.Path) -> None:
        self._program, self._folder = program, folder
        self._package = f"ssjax_modules_{program.digest}"
        self._tops = {key.split("/")[0].removesuffix(".py") for key in program.modules}
        if program.modules:
            spec = importlib.machinery.ModuleSpec(self._package, None, is_package=True)
            sys.modules[self._package] = importlib.util.module_from_spec(spec)
            sys.meta_path.insert(0, self)

    def execute(self, module: types.ModuleType, source: bytes, path: str) -> None:
        vars(module).update(
            __file__=path, __builtins__=vars(builtins) | {"__import__": self._import}
        )
        executed_files.add(path)
        exec(compile(source, path, "exec"), vars(module))

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> types.ModuleType:
        top = name.partition(".")[0]
        if not level and top in self._tops:
            globals, level = {"__package__": self._package}, 1
        # Compiled code imports what it needs through its caller, and passes an empty list.
        elif not level and fromlist != [] and (place := _own_top(top)):
            raise _unfollowed(place)
        return builtins.__import__(name, globals, locals, fromlist, level)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        package, _, rest = name.partition(".")
        if package != self._package:
            return None
        stem, modules = rest.replace(".", "/"), self._program.modules
        key = next((k for k in (f"{stem}/__init__.py", f"{stem}.py") if k in modules), "")
        inside = [k for k in modules if k.startswith(f"{stem}/")]
        if not key and not inside:
            other = importlib.machinery.PathFinder.find_spec(name, path)
            if other and other.origin and other.origin.endswith(".py"):
                raise _unfollowed(pathlib.Path(other.origin))
            return other
        spec = importlib.machinery.ModuleSpec(name, self, loader_state=key)
        if inside:
            depth = inside[0].count("/") - stem.count("/") - 1
            spec.submodule_search_locations = [str(self._place(inside[0]).parents[depth])]
        return spec

    def exec_module(self, module: types.ModuleType) -> None:
        if module.__spec__ and (key := module.__spec__.loader_state):
            self.execute(module, self._program.modules[key], str(self._place(key)))

    def _place(self, key: str) -> pathlib.Path:
        """A copy stands where its original does, if that is still there, beside its data files."""
        name = key.removesuffix(".py").replace("/", ".")
        original = dict(_files_of(name, self._folder)).get(key)
        is_same = original and original.read_bytes() == self._program.modules[key]
        return original if original and is_same else self._program.places[key]


def _unfollowed(place: pathlib.Path) -> UserError:
    return UserError(
        f"{place} is found only as the program runs, so a run could neither copy it nor notice an "
        "edit. Import it with an `import` statement, from beside your file or through PYTHONPATH"
    )
