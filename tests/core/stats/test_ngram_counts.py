"""Each output's counts of n-grams are sacrebleu's own, whatever the text."""

import json
import random

import pyarrow as pa
import pytest
from sacrebleu.metrics import BLEU, CHRF

from eval_pipeline.core.contracts.metric_kinds.bleu_chrf import Bleu, Chrf

PIECES = [
    *"aab1.,-$'Σİ猫😀",
    *" " * 6,
    "\n",
    "\t",
    "\u00a0",
    "\x1c",
    "-\n",
    "&amp;",
    "<skipped>",
    " the ",
    " cat ",
    "3.5",
]
KINDS = [
    *((Bleu, BLEU, {"tokenize": name}) for name in ("13a", "intl", "zh", "char", "none")),
    *((Chrf, CHRF, {"word_order": order}) for order in range(3)),
    (Bleu, BLEU, {"lowercase": True}),
    (Chrf, CHRF, {"lowercase": True}),
]


@pytest.mark.parametrize("most_references", [1, 3])
@pytest.mark.parametrize(("kind", "peer", "settings"), KINDS)
def test_counts_equal_sacrebleus(kind, peer, settings, most_references):
    rng, answers, references = random.Random(0), [], []
    for _ in range(250):
        pieces = rng.choices(PIECES, k=rng.choice([0, 1, 3, 30]))
        edits = ([rng.choice(PIECES) if rng.random() < 0.2 else one for one in pieces] for _ in range(3))
        texts = ["".join(edited[rng.randrange(2) :]).strip() or "a" for edited in edits]
        answers.append("".join(pieces))
        references.append(texts[: rng.randint(1, most_references)])
    streams = [[texts[n] if n < len(texts) else None for texts in references] for n in range(most_references)]
    expected = peer(**settings)._extract_corpus_statistics(answers, streams)
    cells = (pa.array(list(map(json.dumps, values)), pa.large_string()) for values in (references, answers))
    assert kind(**settings).build("m", [], 1).samples(*cells).tolist() == expected
