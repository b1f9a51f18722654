"""The `recorded` system: a file of outputs that were made elsewhere."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.calls.reasoning import split_column
from eval_pipeline.core.common.settings import stated
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.results.case_scores import SCORED, Indices
from eval_pipeline.core.store.records import Draw
from eval_pipeline.core.store.store import Store
from eval_pipeline.core.systems.joins import DraftFiles, OutputsFile
from eval_pipeline.core.systems.outputs import Reasons, line_up
from eval_pipeline.core.systems.recording import OUTPUTS_PART, read_recording
from eval_pipeline.core.systems.system import SuiteContext, System
from eval_pipeline.core.tables.reader import Table, read_table

# The outputs that are read identify the system, and how they were read does not.
_READING_KEYS = ("file", "id", "input", "aligned_with", "output", "repeat", "json", "split", "encoding", "measurements")


class RecordedSystem(OutputsFile, frozen=True, kw_only=True, tag="recorded"):
    is_recorded = True

    def table(self, suite: SuiteContext) -> Table:
        if (self.file, self.encoding) not in suite.tables:
            suite.tables.clear()  # only the latest is kept, for the systems that share a file
            table = read_table(suite.home(self.file), self.file, self.header, self.encoding)
            suite.tables[self.file, self.encoding] = table
        return suite.tables[self.file, self.encoding]

    def expand(self, key: str, suite: SuiteContext) -> dict[str, Self]:
        if self.outputs is None:
            return {key: self}
        table, systems = self.table(suite), {}
        keys = {table.find(name) for name in (self.id, *self.inputs, self.repeat) if name}
        for pattern in [self.outputs] if isinstance(self.outputs, str) else self.outputs:
            columns = [column for column in table.columns if column not in keys and fnmatchcase(column, pattern)]
            for column in columns or [table.require(pattern, f"{key}.outputs")]:
                systems[column] = msgspec.structs.replace(self, output=column, outputs=None)
        return systems

    def load(self, name: str, suite: SuiteContext) -> System:
        return LoadedRecordedSystem(name, self, suite)

    def file_patterns(self) -> list[str]:
        return [*self.depends_on, self.file]

    def authored(self, name: str, suite: SuiteContext) -> tuple[list[object], list[Path]]:
        """Its outputs are results, and its settings only describe them."""
        return [], []


class LoadedRecordedSystem(System):
    def __init__(self, name: str, spec: RecordedSystem, suite: SuiteContext) -> None:
        draft = DraftFiles(suite.folder, suite.home)
        self._recording = read_recording(spec.table(suite), name, spec, suite.snapshots, draft)
        settings = stated(spec, without=("depends_on", *_READING_KEYS)) | {OUTPUTS_PART: self._recording.hash}
        settings |= self._recording.measurement_hashes
        super().__init__(name, spec, suite, settings, {})
        if self._recording.unpaired:
            self.parts[OUTPUTS_PART] = self._recording.positional_part(draw.parts for draw in suite.draws())

    def check_recording(self, contracts: list[Contract]) -> None:
        self._recording.check(contracts)

    def look_up(self, contract: Contract, slots: Indices) -> tuple[pa.Table, Reasons]:
        return self._recording.answer(contract, slots)

    def still_holds(self, draw: Draw, store: Store, contract: Contract) -> bool:
        """A file that has only grown, or been given its `recorded_for`, still holds the same system."""
        changed = {key for key in {*self.parts, *draw.parts} if self.parts.get(key) != draw.parts.get(key)}
        if not changed <= {OUTPUTS_PART, "recorded_for"} - draw.definition.keys():
            return False
        ledger = store.outputs(draw)
        stored = line_up(ledger.read(ledger.parts()), contract, draw)
        slots = np.flatnonzero(stored.status == SCORED)
        rows = self._recording.rows(contract, slots)
        if (rows < 0).any():
            return False
        answers, _ = split_column(self._recording.outputs.take(rows))
        return bool(pc.all(pc.equal(answers, stored.value.take(slots))).as_py())

    def was_misread(self, draw: Draw) -> bool:
        return self._recording.was_read_as_empty(draw.parts)
