"""A suite's `nightly` settings, and the faults that its nights go on in spite of."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from eval_pipeline.core.common.errors import EvalError, PlainError
from eval_pipeline.core.common.files import shown
from eval_pipeline.core.common.settings import convert, read_yaml
from eval_pipeline.core.contracts.spec import Nightly
from eval_pipeline.core.project.project import Suite


def nightly_settings(suite: Suite, is_cron: Callable[[str], bool] | None = None) -> Nightly | None:
    """The draft's, or else the last that could be read, or else the newest version's.

    Only this key is read, so that a half-edited draft does not stop the schedule. A scheduler passes `is_cron`.
    """
    draft = suite.folder / "suite.yaml"

    def read(path: Path) -> Nightly | None:
        return _settings_in(read_yaml(path), draft, is_cron) if path.exists() else None

    try:
        return suite.last_read.read(draft, read, "schedule.yaml" if is_cron else "")
    except EvalError:
        if not suite.versions:
            raise
        return _settings_in(suite.versions[-1].settings, draft, is_cron)


def refuse_wrong_settings(suite: Suite) -> None:
    """Raise for a mistake under the `nightly` key itself, which whoever has asked for a night can fix first."""
    try:
        document = read_yaml(draft := suite.folder / "suite.yaml")
    except EvalError:
        return
    _settings_in(document, draft, None)


def _settings_in(document: Any, path: Path, is_cron: Callable[[str], bool] | None) -> Nightly | None:
    given = document.get("nightly") if isinstance(document, dict) else None
    settings = None if given is None else convert(given, Nightly, path, "nightly")
    if settings and is_cron and not is_cron(settings.cron):
        raise PlainError(
            f"{shown(path)}, key 'nightly.cron': '{settings.cron}' is not a cron line. Write one like '0 2 * * *'."
        )
    return settings


def faults(suite: Suite) -> list[str]:
    """What is wrong with each damaged version, and with each file of settings that could not be read."""
    return list(dict.fromkeys(map(str, (*suite.damaged.values(), *suite.last_read.faults.values()))))
