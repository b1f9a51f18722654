"""Finding the new inputs that repeat a known input or an earlier new one."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eval_pipeline.core.common import cells
from eval_pipeline.features.leakage.search.inputs import CaseTexts
from eval_pipeline.features.leakage.search.near import Near
from eval_pipeline.features.leakage.search.words import Words

_BATCH_SIZE = 2_000


class Repeat(NamedTuple):
    place: int  # among the known inputs and then the new
    kind: str
    similarity: float


def find_repeats(known: pa.Array, new: pa.Array, threshold: float) -> list[Repeat | None]:
    """For each new input, an earlier one that is the same once normalised, or else one that is near."""
    texts = CaseTexts.of(cells.concat([known, new])).whole
    near, count = Near(Words.of(texts[len(known) :]), threshold, 1), len(new)
    closest, similarity, floors = np.full(count, -1), np.zeros(count), np.zeros(count)
    fingerprints = []
    for start in range(0, len(texts), _BATCH_SIZE):
        words = Words.of(batch := texts[start : start + _BATCH_SIZE])
        fingerprints.append(words.fingerprints(batch))
        # One match is enough for an input. Otherwise a thousand from one template would be compared pair by pair.
        for case, text, close in near.pairs(words, floors):
            earlier = np.flatnonzero(start + text < len(known) + case)
            best = earlier[np.lexsort((text[earlier], -close[earlier]))]
            best = best[np.unique(case[best], return_index=True)[1]]
            best = best[close[best] > similarity[case[best]]]
            closest[case[best]], similarity[case[best]], floors[case[best]] = start + text[best], close[best], 1
    # Normalising drops signs, but 2+2 is another question than 2-2.
    marked = pc.replace_substring_regex(texts, r"-\s*(\d)", r"<-\1")
    signs = pc.replace_substring_regex(marked, r"[^\p{Sm}\p{Sc}*/^%]+", "")
    keys = cells.join(pa.array(np.concatenate(fingerprints)).cast(cells.TEXT), signs)
    same = np.asarray(pc.index_in(keys[len(known) :], value_set=keys))
    repeats: list[Repeat | None] = [None] * count
    for place in np.flatnonzero(closest >= 0):
        repeats[place] = Repeat(int(closest[place]), "near", float(similarity[place]))
    for place in np.flatnonzero(same < len(known) + np.arange(count)):
        repeats[place] = Repeat(int(same[place]), "normalized", 1.0)
    return repeats
