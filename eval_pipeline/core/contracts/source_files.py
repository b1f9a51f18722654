"""Finding the local files that a Python function depends on: its own, those it imports and those it declares."""

import ast
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.common.files import read_normalized, shown
from eval_pipeline.core.common.globs import matching, without_frozen
from eval_pipeline.core.common.hashing import hash_bytes

_FILE_NAME = re.compile(r"[\w ./-]{0,250}\.\w{1,12}")
_BUILTINS_THAT_READ = {"open", "eval", "exec", "__import__", "__builtins__", "__loader__"}
_PURE_MODULES = {"__future__", "collections", "functools", "hashlib", "itertools", "json", "math", "random"}
_PURE_MODULES |= {"dataclasses", "re", "string", "time", "typing"}


class FrozenCode(msgspec.Struct):
    """A function or class in a contract. Paths are relative to the suite's folder."""

    name: str
    files: list[str]  # its own comes first, then the local modules that this imports and the files that it declares
    import_roots: list[str]


def freeze_code(
    call: str, depends_on: Sequence[str], folder: Path, root: Path, where: str
) -> tuple[FrozenCode, dict[str, Any], dict[str, bytes]]:
    """The code that `call` names, what identifies it, and the content of its files."""
    file, name = split_call(call, where)
    main = absolute(folder, file)
    roots = import_roots(main, folder, root)
    contents = local_sources(main, roots) | declared_files(folder, depends_on, where)
    hashes = {relative(path, main.parent): hash_bytes(content) for path, content in contents.items()}
    files = {relative(path, folder): contents[path] for path in (main, *sorted(contents.keys() - {main}))}
    code = FrozenCode(name, list(files), [relative(path, folder) for path in roots])
    return code, {"call": f"{main.name}:{name}", "files": hashes}, files


def split_call(call: str, where: str) -> tuple[str, str]:
    file, _, function = call.rpartition(":")
    if not file.endswith(".py") or not function.isidentifier():
        raise PlainError(f"{where}: '{call}' does not name a function. Write it like 'app.py:answer'.")
    return file, function


def relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()


def absolute(folder: Path, name: str) -> Path:
    return Path(os.path.normpath(folder / name))


def repository_of(root: Path) -> Path:
    """The top of the git repository, of which the project may be one folder."""
    return next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)


def import_roots(entry: Path, folder: Path, root: Path) -> list[Path]:
    """Where a grader imports from: the usual roots, then the repository's folders on Python's path."""
    repository, installed = repository_of(root), {Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve()}
    on_path = (
        Path(name).resolve() for name in (*os.environ.get("PYTHONPATH", "").split(os.pathsep), *sys.path) if name
    )
    in_repository = [
        path
        for path in on_path
        if path.is_relative_to(repository) and path.is_dir() and not path.name.endswith("-packages")
        if not any(path.is_relative_to(prefix) and prefix.is_relative_to(repository) for prefix in installed)
    ]
    return list(dict.fromkeys([*usual_roots(entry, folder, root), *in_repository]))


def usual_roots(entry: Path, folder: Path, root: Path) -> list[Path]:
    """Where the function's imports are looked for, in order. The worker's `sys.path` starts with the same."""
    package_parent = entry.parent
    while (package_parent / "__init__.py").is_file() and package_parent != package_parent.parent:
        package_parent = package_parent.parent
    return list(dict.fromkeys([package_parent, entry.parent, folder, root, root / "src"]))


def local_sources(entry: Path, roots: Sequence[Path]) -> dict[Path, bytes]:
    """The content of a Python file, and of every local module that it imports, directly or not."""
    sources: dict[Path, bytes] = {}
    pending = [entry, *_module_files(roots[0], entry.relative_to(roots[0]).parts[:-1])]
    while pending:
        path = pending.pop()
        if path not in sources:
            sources[path] = read_normalized(path)
            pending.extend(_imported(path, sources[path], roots))
    return sources


def _imported(path: Path, source: bytes, roots: Sequence[Path]) -> Iterator[Path]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError) as error:
        where = f"{shown(path)}, line {getattr(error, 'lineno', None) or 1}"
        raise PlainError(f"{where}: not valid Python ({getattr(error, 'msg', error)}). Fix it.") from None
    for node in ast.walk(tree):
        bases = roots
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            # Each name may be a submodule.
            modules = [f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names]
            bases = path.parents[node.level - 1 : node.level] if node.level else roots
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            modules = [str(first.value) for first in node.args[:1] if isinstance(first, ast.Constant)]
            if modules and (level := len(modules[0]) - len(modules[0].lstrip("."))):
                bases = path.parents[level - 1 : level]
        else:
            continue
        for module in modules:
            yield from next(filter(None, (_module_files(base, module.split(".")) for base in bases)), [])


def names_in_code(files: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """Each string in these Python files that could be a file's name, with the file that has it."""
    for file in (file for file in files if file.suffix == ".py"):
        with suppress(SyntaxError, ValueError):  # a declared file need not be valid Python
            nodes = ast.walk(ast.parse(file.read_bytes()))
            texts = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
            yield from ((file, text) for text in texts if _FILE_NAME.fullmatch(text))


def named_files(files: Sequence[Path], root: Path) -> set[Path]:
    """The repository's files that these Python files name, relative to `root` or to their own folder."""
    repository = repository_of(root)
    paths = {absolute(base, name) for file, name in names_in_code(files) for base in (root, file.parent)}
    inside = (path for path in paths if path.is_relative_to(repository) and os.path.isfile(path))  # noqa: PTH113
    return {path for path in inside if not path.relative_to(repository).parts[0].startswith((".git", ".eval-pipeline"))}


def can_read_files(files: Sequence[Path]) -> bool:
    """False only for code that opens nothing and imports nothing but these files and modules that only calculate."""
    harmless = _PURE_MODULES | {name for path in files for name in (path.stem, path.parent.name)}
    try:
        nodes = [node for path in files if path.suffix == ".py" for node in ast.walk(ast.parse(path.read_bytes()))]
    except (SyntaxError, ValueError):
        return True
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    return bool(names & _BUILTINS_THAT_READ) or any(module.partition(".")[0] not in harmless for module in modules)


def _module_files(base: Path, parts: Sequence[str]) -> list[Path]:
    """The files that importing a dotted name from `base` runs."""
    files = []
    for part in filter(str.isidentifier, parts):
        base = base / part
        files += [path for path in (base / "__init__.py", base.with_suffix(".py")) if path.is_file()][:1]
    return files


def _files_in(path: Path) -> list[Path]:
    """A file, or all below a folder except hidden ones: .DS_Store is noise, and .env is secret."""
    if not path.is_dir():
        return [path]
    return [file for file in path.rglob("*") if not any(p.startswith(".") for p in file.relative_to(path).parts)]


def declared_files(folder: Path, patterns: Sequence[str], where: str) -> dict[Path, bytes]:
    """The files, folders and globs of a `depends_on`."""
    contents: dict[Path, bytes] = {}
    for pattern in patterns:
        paths = [Path(os.path.normpath(match)) for match in matching(folder, pattern)]
        files = without_frozen((file for path in paths for file in _files_in(path) if file.is_file()), pattern)
        if not files:
            raise PlainError(f"{where}: no file matches '{pattern}'. Paths are relative to {shown(folder)}.")
        contents |= {file: read_normalized(file) for file in files if "__pycache__" not in file.parts}
    return contents
