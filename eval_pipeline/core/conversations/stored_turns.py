"""The stored messages of a draw's conversations: reading them back to go on, and counting them for a dry run."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.calls.meter import Meter, usual_cost, usual_function_cost
from eval_pipeline.core.calls.price_list import price_of
from eval_pipeline.core.calls.replies import Answer, Tokens
from eval_pipeline.core.common import cells
from eval_pipeline.core.contracts.contract import Contract
from eval_pipeline.core.results.case_scores import Indices
from eval_pipeline.core.store.ledger import CACHE_COUNTS, messages_of
from eval_pipeline.core.store.records import Draw
from eval_pipeline.core.store.store import Store
from eval_pipeline.core.systems.system import System

Party = Literal["system", "user", "tool"]  # also the name of its count in `Calls`


@dataclass
class Begun:
    """A conversation's messages so far, each as the value of the answer that brought it."""

    attempt: int = 0  # it begins again where its stored messages cannot be continued
    answers: list[Answer] = field(default_factory=list)


def _jobs(turns: pa.Table, contract: Contract, slots: Indices) -> Indices:
    """For each row, the position among the slots of its conversation, or -1."""
    repeats = contract.spec.runner.repeats
    places, repeat = slots // repeats, pa.array(slots % repeats).cast(cells.TEXT)
    wanted = cells.join(contract.output_keys.take(places), " ", repeat, " ", contract.cases.id.take(places))
    key, repeat, case = (cells.column_of(turns, name).cast(cells.TEXT) for name in ("input_hash", "repeat", "case_id"))
    return cells.positions(cells.join(key, " ", repeat, " ", case), wanted)


def begun_conversations(turns: pa.Table, contract: Contract, slots: Indices) -> dict[int, Begun]:
    """By position among the slots."""
    jobs, rows = _jobs(turns, contract, slots), defaultdict(list)
    for job, row in zip(jobs[jobs >= 0].tolist(), turns.filter(jobs >= 0).to_pylist(), strict=True):
        rows[job].append(row)
    begun = {}
    for job, stored in rows.items():
        attempt = max(row["attempt"] for row in stored)
        steps = {row["step"]: row for row in stored if row["attempt"] == attempt}
        is_whole = max(steps) == len(steps) - 1  # a power cut can tear a line out of a journal
        begun[job] = (
            Begun(attempt, [_answer(steps[step]) for step in sorted(steps)]) if is_whole else Begun(attempt + 1)
        )
    return begun


def _answer(row: dict[str, Any]) -> Answer:
    tokens = Tokens(row["input_tokens"], row["output_tokens"], *(row[name] for name in CACHE_COUNTS.names))
    answer = Answer(
        cells.decode_value(row["output"]), row["served_model"], tokens, row["stop_reason"], row["reasoning"]
    )
    answer.seconds, answer.cost, answer.own_cost = row["seconds"], row["cost"], row["own_cost"]
    return answer


def stored_calls(store: Store, draw: Draw, contract: Contract, slots: Indices) -> Counter[str]:
    """How many messages of these slots each party has stored."""
    turns = store.turns(draw).read_all(recover=False)
    counts = pc.value_counts(turns["party"].filter(_jobs(turns, contract, slots) >= 0)).to_pylist()
    return Counter({entry["values"]: entry["counts"] for entry in counts})


def plan_conversations(
    meter: Meter, store: Store, contract: Contract, system: System, draw: Draw, slots: Indices, count: int
) -> None:
    """Count the most calls that `count` of these slots can take. Their cost goes by earlier conversations."""
    environment = contract.spec.environment
    assert environment
    user, steps = environment.user, environment.max_steps if environment.tools else 0
    most = {"system": environment.max_turns + steps, "user": user.max_turns - (not user.starts) if user else 0}
    alike = [other for other in store.all(Draw, draw.suite) if other.identity == draw.identity and other.id != draw.id]
    earlier = pa.concat_tables(store.turns(one).read_all(recover=False) for one in (draw, *alike[-3:]))
    stored = stored_calls(store, draw, contract, slots)
    of_user = messages_of(earlier, "user")
    cost_each = {"system": system.cost_per_call(store, draw), "tool": 0.0}
    if user:
        is_priced = user.price or not user.call
        cost_each["user"] = usual_cost(price_of(user), of_user) if is_priced else usual_function_cost(of_user)
    conversations = pc.sum(pc.equal(earlier["step"], 0)).as_py()
    for party, limit in (most | {"tool": steps}).items():
        if (calls := count * limit - stored[party]) > 0:
            usual = len(messages_of(earlier, party)) / conversations if conversations else limit
            cost = cost_each[party]
            meter.plan(party, calls, cost and cost * min(usual * count / calls, 1))
