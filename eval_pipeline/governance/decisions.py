"""Decisions: a JSON file each under the suite's decisions/, citing digests, kept in git and never changed."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from eval_pipeline.records import stored
from eval_pipeline.records.errors import EvalError
from eval_pipeline.records.files import publish, read_normalized, shown
from eval_pipeline.records.hashing import hash_value
from eval_pipeline.records.results import ChangeClass


class Decision(msgspec.Struct, kw_only=True, tag_field="kind"):
    format: int = stored.FORMAT
    id: str = ""  # the hash of all else in the file
    suite: str
    version: str
    digest: str
    by: str
    at: str = msgspec.field(default_factory=stored.now)
    supersedes: str | None = None


class Approval(Decision, kw_only=True, tag="approval"):
    change_class: ChangeClass | None = msgspec.field(name="class")


D = TypeVar("D", bound=Decision)


def _id(fields: dict[str, object]) -> str:
    return hash_value({key: value for key, value in fields.items() if key != "id"})


@dataclass(frozen=True)
class Decisions:
    folder: Path

    def path(self, decision: Decision) -> Path:
        return self.folder / f"{decision.__struct_config__.tag}-{decision.version}-{decision.id[:12]}.json"

    def record(self, decision: D) -> D:
        decision.id = _id(msgspec.to_builtins(decision))
        publish(self.path(decision), stored.dump(decision))
        return decision

    def all(self, kind: type[D]) -> list[D]:
        """The decisions of one kind, oldest first."""
        found = []
        for path in self.folder.glob(f"{kind.__struct_config__.tag}-*.json"):
            content = read_normalized(path)
            decision = stored.load(content, kind, shown(path))
            if _id(msgspec.json.decode(content)) != decision.id:
                raise EvalError(f"{shown(path)} was edited after it was recorded. Restore it from git.")
            found.append(decision)
        return sorted(found, key=lambda decision: (decision.at, decision.id))
