"""The options of `run`, and the draw that each of its systems starts on: a new, reused or unfinished one."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from eval_pipeline.core.common.errors import PlainError
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.render.numbers import minute
from eval_pipeline.core.runs.draws import Draws
from eval_pipeline.core.runs.scoring import RunRecorder
from eval_pipeline.core.store.records import Draw, new_id
from eval_pipeline.core.systems.catalog import Source
from eval_pipeline.core.systems.system import System


@dataclass(frozen=True)
class RunOptions:
    reuse: bool
    fresh: bool
    resume: bool
    slice: str | None
    limit: int | None
    tier: str
    gate: bool
    by: str | None

    def __post_init__(self) -> None:
        if sum(map(bool, (self.reuse, self.fresh, self.resume))) > 1:
            raise PlainError(
                "--reuse takes stored outputs, --resume continues an unfinished run, and --fresh starts anew. Choose "
                "one."
            )
        if self.tier not in ("full", "quick"):
            raise PlainError(f"There is no tier '{self.tier}'. Choose full or quick.")
        if self.limit is not None and self.limit < 1:
            raise PlainError(f"--limit is {self.limit}. Give 1 or more.")
        if self.quick and (self.slice or self.limit):
            raise PlainError("The quick tier chooses its own cases. Drop --slice and --limit.")

    @property
    def quick(self) -> bool:
        return self.tier == "quick"

    @property
    def samples_until_decided(self) -> bool:
        return (self.gate or self.quick) and not (self.slice or self.limit)


class Start(NamedTuple):
    system: System
    source: Source
    note: str | None = None  # what the user should know of the choice


class DrawChooser:
    """Chooses `starts` for the systems of one command.

    Their draws are a batch. While one of a batch is unfinished, the same command keeps the finished ones too, or else
    a capped command would pay for its first systems each time and never reach its last.
    """

    def __init__(self, recorder: RunRecorder, contract: Contract, options: RunOptions, systems: list[System]) -> None:
        self._draws, self._vouched_by = Draws(recorder.history, recorder.vouched_by), recorder.vouched_by
        self._project, self._contract, self._options, self._systems = recorder.suite.project, contract, options, systems
        self.starts: list[Start] = []
        for system in systems:
            if system.spec.is_in_process and (options.reuse or options.resume):
                raise PlainError(
                    f"'{system.name}' is a function of this process, so no stored output is known to be its own. Drop "
                    "`reuse` and `resume`, or give it an entry in systems.yaml and run it by name."
                )

    def choose(self) -> list[Source]:
        self.starts = list(map(self._start, self._systems))
        if len(self._systems) > 1 and not self._options.reuse:
            self._join_batch()
        return [start.source for start in self.starts]

    def _start(self, system: System) -> Start:
        options = self._options
        if options.reuse:
            source = self._draws.reused(system, self._contract)
            return Start(system, replace(source, trial="hold") if self._trial(system) and options.gate else source)
        if options.fresh or (draw := self._draws.unfinished(system, gating=options.gate)) is None:
            return Start(system, self._draws.new(system))
        return self._continued(system, draw)

    def _continued(self, system: System, draw: Draw, *, finished: bool = False) -> Start:
        """The draw, on evidence or on the user's word that the system is the same. Otherwise a new one."""
        verb, what = ("Kept", "finished run") if finished else ("Continued", "unfinished run")
        run = f"{what} of {minute(draw.created_at)} UTC"
        obstacle = self._draws.obstacle_to_continuing(draw, system, gating=self._options.gate)
        if self._options.resume or (obstacle and self._vouched_by):
            person = self._project.person(self._options.by, otherwise="an unnamed user")
            source = Source(system.name, draw, system, person, resumed=True)
            return Start(system, source, f"{verb} the {run}, on the word of {person}.")
        if obstacle:
            note = f"The {run} was not {verb.lower()}: {obstacle}. --resume continues it on your word."
            return Start(system, self._draws.new(system), note)
        source = Source(system.name, draw, system, self._vouched_by, trial=self._trial(system))
        return Start(system, source, f"{verb} the {run}. --fresh starts anew.")

    def _trial(self, system: System) -> Literal["hold", "confirm"] | None:
        """How new replies are checked, where only the served model's name shows that the system is the same."""
        if not system.endpoint or system.spec.revision or self._vouched_by:
            return None
        return "confirm" if self._options.gate else "hold"

    def _join_batch(self) -> None:
        continued = [start.source.draw for start in self.starts if self._draws.is_stored(start.source.draw)]
        batch = next((draw.batch for draw in continued if draw.batch), None) or new_id("batch")
        for place, (system, source, note) in enumerate(self.starts):
            if source.draw in continued or system.spec.is_recorded:
                continue
            if not note and (draw := self._draws.of_batch(system, batch)):
                self.starts[place] = self._continued(system, draw, finished=True)
            self.starts[place].source.draw.batch = batch
