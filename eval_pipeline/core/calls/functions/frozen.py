"""Running code that is part of a contract, from the contract's own copies of its files."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from eval_pipeline.core.calls.functions.function import Function
from eval_pipeline.core.calls.observer import Observation
from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.contracts.source_files import FrozenCode, absolute, relative, repository_of

OnPackages = Callable[[dict[str, str]], None]  # is told the versions of the packages that the function uses, by name


@contextmanager
def laid_out(
    contract: Contract, code: FrozenCode, title: str, called_as: str, on_packages: OnPackages | None = None
) -> Iterator[Function]:
    """Lay out just the files that were hashed, so that a draft runs exactly as its snapshot will."""
    assert contract.root
    repository = repository_of(contract.root)
    is_holdout, written = contract.spec.role == "holdout", set[str]()

    def observe(observations: list[Observation]) -> None:
        written.update(path for kind, path, _ in observations if kind == "wrote")
        others = [observation for observation in observations if observation[1] not in written]
        _refuse_unfrozen(title, repository, others, is_holdout=is_holdout)
        if on_packages:
            on_packages({name: version for kind, name, version in observations if kind == "package"})

    with tempfile.TemporaryDirectory(prefix="eval-pipeline-") as temporary:
        depth = max(path.split("/").count("..") for path in (*code.files, *code.import_roots))
        folder = Path(temporary, *["_"] * depth, "datasets", contract.suite)
        folder.mkdir(parents=True, exist_ok=True)
        contents = {absolute(folder, name): contract.sources[name] for name in code.files}
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        yield Function(
            title=title,
            file=absolute(folder, code.files[0]),
            name=code.name,
            import_roots=[absolute(folder, name) for name in code.import_roots],
            folder=folder,
            repository=repository,
            timeout=contract.spec.runner.timeout,
            retries=contract.spec.runner.retries,
            quiet=is_holdout,
            files=lambda: contents,
            packages=[],
            observe=observe,
            remedy=f"It is called as {called_as}, and sees only its own file, the local modules that this imports, and "
            "the files listed in its `depends_on`.",
        )


def _refuse_unfrozen(title: str, repository: Path, observations: list[Observation], *, is_holdout: bool) -> None:
    """A file that can change behind a frozen version would move the ruler unseen. Keys in `.env` are never frozen."""
    for kind, path, stamp in observations:
        is_used = kind in ("read", "listed") or (kind == "probed" and Path(path).is_file())
        if is_used and stamp and not Path(path).name.startswith(".env"):
            name = "a file" if is_holdout else relative(Path(path), repository)
            raise PlainError(
                f"{title} reads {name} in the repository, which is not frozen with it. Put a module's folder on "
                "PYTHONPATH, or list a file in `depends_on` and open it relative to `__file__`. Then freeze a new "
                "version. Keep a cache outside the repository."
            )
