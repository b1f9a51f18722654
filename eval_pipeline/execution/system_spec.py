"""systems.yaml."""

from typing import Any

from eval_pipeline.contracts.graders import check_concurrency
from eval_pipeline.records.config import Settings


class SystemSpec(Settings, frozen=True, kw_only=True, tag_field="kind"):
    revision: str | None = None
    depends_on: list[str] = []
    settings: dict[str, Any] = {}


class PythonSystem(SystemSpec, frozen=True, kw_only=True, tag="python"):
    call: str
    concurrency: int | None = None

    def __post_init__(self) -> None:
        check_concurrency(self.concurrency)


class RecordedSystem(SystemSpec, frozen=True, kw_only=True, tag="recorded"):
    file: str
    id: str = "id"
    input: str | None = None
    output: str = "output"
    outputs: str | list[str] | None = None  # a system per matching column, named after it
    repeat: str | None = None
    json: bool = False
    encoding: str | None = None
    recorded_for: str | None = None

    def __post_init__(self) -> None:
        if self.outputs is not None and self.output != "output":
            raise ValueError("use `output` for one system or `outputs` for several, not both.")


AnySystem = PythonSystem | RecordedSystem
