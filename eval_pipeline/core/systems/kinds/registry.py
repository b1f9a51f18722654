"""Every kind of system, by the name that `kind` has in systems.yaml."""

import operator
from functools import reduce
from typing import Any, get_args

from eval_pipeline.core.contracts.endpoints import ProviderName
from eval_pipeline.core.store.records import Draw
from eval_pipeline.core.systems.kinds.chat import chat_kind
from eval_pipeline.core.systems.kinds.http import HttpSystem
from eval_pipeline.core.systems.kinds.in_process import InProcessSystem
from eval_pipeline.core.systems.kinds.python import PythonSystem
from eval_pipeline.core.systems.kinds.recorded import RecordedSystem
from eval_pipeline.core.systems.system import SystemSpec

_SPECS: list[type[SystemSpec]] = [
    PythonSystem,
    RecordedSystem,
    *map(chat_kind, get_args(ProviderName)),
    HttpSystem,
]
KINDS = {str(spec.__struct_config__.tag): spec for spec in _SPECS}
KINDS["function"] = InProcessSystem  # which only a draw can have
AnySystem: Any = reduce(operator.or_, _SPECS)  # the type that an entry is parsed as


def kind_of(draw: Draw) -> type[SystemSpec]:
    """The kind that made a draw. One that only a later release knows has the defaults."""
    return KINDS.get(draw.definition["kind"], SystemSpec)
