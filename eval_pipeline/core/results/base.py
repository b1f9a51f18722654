"""The base classes of every result, and the parts that several features share."""

from typing import TYPE_CHECKING, Any, Literal

import msgspec

if TYPE_CHECKING:
    import pandas as pd


Label = Literal["direct", "restated", "bridged", "not_comparable"]
ChangeClass = Literal["metadata", "correction", "extension", "refresh", "redesign"]


class Row(msgspec.Struct, kw_only=True):
    """A part of a result."""


class Result(Row, kw_only=True):
    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return plain

    def to_pandas(self, part: str = "rows") -> "pd.DataFrame":
        """The list called `part` as a frame, nested values as dotted columns. A result without rows is one row."""
        import pandas as pd

        plain = self.to_dict()
        return pd.json_normalize(plain.get(part, [plain]) if part == "rows" else plain[part])

    @property
    def exit_code(self) -> int:
        return 0


class Calls(Row, kw_only=True):
    system: int = 0
    judge: int = 0
    python_grader: int = 0
    user: int = 0  # the simulated user's
    tool: int = 0

    @property
    def paid(self) -> int:
        """Those that `max_calls` caps."""
        return self.system + self.judge + self.user


class Usage(Row, kw_only=True):
    """What a command's own calls used. `cost` leaves out the calls that have no price or no token counts."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    system_cost: float | None = None
    judge_cost: float | None = None  # with what Python graders returned
    user_cost: float | None = None
    unpriced_calls: int = 0
    retries: int = 0


class RunCost(Row, kw_only=True):
    """What a run's outputs cost, without its judges. With `unpriced_calls`, `cost` is only the least that it can be."""

    calls: int = 0  # those that gave an answer
    cost: float | None = None
    unpriced_calls: int = 0  # those without a price, and failures that no metric's `on_error` prices


class PriceUsed(Row, kw_only=True):
    """The one price at which every run of a model is costed in a comparison. Tokens are priced per million."""

    model: str  # or the system, where it names no model
    source: str
    input: float | None = None  # the rates are null where a function returned its own cost
    output: float | None = None
    cached_input: float | None = None
    cache_write: float | None = None
    call: float | None = None
    cache_unknown: bool = False  # some calls were stored without their cached tokens, and are priced as uncached


class Spending(Result, kw_only=True):
    """The result of a verb that makes calls. `saved` counts those that stored outputs and grades replaced."""

    calls: Calls
    saved: Calls
    usage: Usage
    stopped: list[str] = []
    capped: bool = False  # a cap on cost or calls stopped it


class Plan(Result, kw_only=True):
    """What `--dry-run` found. Judge calls on outputs that do not exist yet are an upper limit."""

    dry_run: bool = True
    calls: Calls
    saved: Calls
    estimated_cost: float | None


class Done(Result, kw_only=True):
    message: str
    path: str | None = None
