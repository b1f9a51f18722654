"""Chooses the flipped cases that a report lists, and lays them out as cards that fit the size budget."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import zip_longest
from os.path import commonprefix

import numpy as np
from markupsafe import escape

from eval_pipeline.core.common import cells
from eval_pipeline.core.common.errors import counted
from eval_pipeline.core.comparison.compare import flips_at
from eval_pipeline.core.contracts.cases import ALL
from eval_pipeline.core.render.values import readable
from eval_pipeline.core.results.case_scores import Floats
from eval_pipeline.core.results.scoring import Flip
from eval_pipeline.core.runs.comparison import Pair
from eval_pipeline.core.runs.loaded_run import LoadedRun
from eval_pipeline.features.html_report.report_data import Flipped, FlippedCase, ReportData, SizeBudget
from eval_pipeline.features.html_report.texts import Conversation, cut, output_text, room_for, told_apart, visible

MAX_FLIPS, TEXT_BYTES = 2000, 3_500_000
_LENGTHS = (20_000, 10_000, 5_000, 2_500, 1_200, 600, 300, 150)
Marked = tuple[str, str, str]  # an output as its shared start, its differing middle and its shared end


@dataclass(frozen=True)
class Card:
    case: FlippedCase
    input: str
    reference: str
    slices: str
    slice_numbers: str  # for the filter
    outputs: tuple[Marked, Marked]
    reasons: tuple[str, str]
    are_conversations: list[bool]


def cards(data: ReportData, budget: SizeBudget) -> list[Card]:
    if not data.flips:
        return []
    assert data.run and data.baseline
    command = f"eval-pipeline cases {data.baseline.measured.run.id} {data.run.id} --flipped --out FILE"
    where = f"The largest of each metric and direction are kept. All are in: {command}"
    cases = budget.take(data.flips, MAX_FLIPS, "flips", where, data.flip_count)
    cases = sorted(cases, key=lambda case: case.flip.direction == "improved")
    texts = [_texts(case) for case in cases]
    flat = [text for case_texts in texts for text in case_texts]
    fits = (limit for limit in _LENGTHS if _size(flat, limit) <= budget.limit(TEXT_BYTES))
    limit = next(fits, _LENGTHS[-1])
    if long := sum(len(text) > room_for(text, limit) for text in flat):
        what = f"The middle of {counted(long, 'text')} over {limit:,} characters, among the flips"
        budget.left_out.append(f"{what}. They are whole in: {command}")
    shown, numbers = [], {name: str(number) for number, name in enumerate(data.contract.cases.members)}
    for case, case_texts in zip(cases, texts, strict=True):
        prompt, reference, slices, before, after, *reasons = (visible(cut(text, limit)) for text in case_texts)
        slice_numbers = " ".join(numbers[name] for name in case.slices)
        conversations = [isinstance(text, Conversation) for text in case_texts[3:5]]
        outputs = ((before, "", ""), (after, "", "")) if any(conversations) else _marked(before, after)
        why = reasons[0], reasons[1]
        shown.append(Card(case, prompt, reference, slices, slice_numbers, outputs, why, conversations))
    return shown


def _texts(case: FlippedCase) -> list[str]:
    flip = case.flip
    outputs = list(told_apart(output_text(flip.baseline_output), output_text(flip.candidate_output)))
    reference, worse = readable(flip.reference), int(flip.direction == "regressed")
    outputs[worse] = told_apart(reference, outputs[worse])[1]  # it may also look like the reference, and not be it
    reasons = flip.baseline_reason or "", flip.candidate_reason or ""
    return [readable(flip.input), reference, ", ".join(case.slices), *outputs, *reasons]


def _size(texts: list[str], limit: int) -> int:
    return len(escape(visible("".join(cut(text, limit) for text in texts))).encode())


def _marked(before: str, after: str) -> tuple[Marked, Marked]:
    """Where two outputs start or end in the same words, set apart what lies between."""
    start = commonprefix([before, after])  # noqa: RUF071
    start = start[: max(start.rfind(" "), start.rfind("\n")) + 1]
    end = commonprefix([before[len(start) :][::-1], after[len(start) :][::-1]])  # noqa: RUF071
    end = end[: max(end.rfind(" "), end.rfind("\n")) + 1][::-1]
    if before == after or not (start or end):
        return (before, "", ""), (after, "", "")
    old, new = (text[len(start) : len(text) - len(end)] for text in (before, after))
    return (start, old, end), (start, new, end)


def flipped_cases(
    pair: Pair, limit: int, mean_changes: Mapping[str, Floats]
) -> tuple[list[FlippedCase], dict[str, Flipped]]:
    """At most `limit` flips with their texts, and where all are. As in the gate, further draws must bear a flip out.

    Metrics and directions take turns, each with its largest flips first, so that none crowds out another.
    """
    groups, flipped = [], {}
    for comparison in pair.comparisons:
        places, before, improved = comparison.flips(mean_changes.get(comparison.metric))
        flipped[comparison.metric] = Flipped(places, improved)
        groups += [(comparison, places[side], before[side], improved[side]) for side in (~improved, improved)]
    sizes = np.array([len(places) for _, places, _, _ in groups])
    listed_by_cap = np.minimum(sizes, np.arange(limit + 1)[:, None]).sum(axis=1)
    cap = int(np.searchsorted(listed_by_cap, limit, side="right")) - 1  # the most that each group may list
    listed = [flips_at(comparison, at[:cap], before, better, pair.outputs) for comparison, at, before, better in groups]
    flips = [flip for turn in zip_longest(*listed) for flip in turn if flip]
    return [FlippedCase(*fields) for fields in zip(flips, _slices(pair.candidate, flips), strict=True)], flipped


def _slices(run: LoadedRun, flips: list[Flip]) -> list[list[str]]:
    cases = run.contract.cases
    places = cells.positions(cells.texts([flip.id for flip in flips]), cases.id).tolist()
    flipped = np.zeros(len(cases), np.bool_)
    flipped[places] = True
    names: dict[int, list[str]] = {place: [] for place in places}
    for name, members in cases.members.items():
        for place in members[flipped[members]].tolist() if name != ALL else ():
            names[place].append(name)
    return [names[place] for place in places]
