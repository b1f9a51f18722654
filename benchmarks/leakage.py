"""Leakage against MinHash libraries, from raw texts to each case's closest text, and its memory at scale.

The peers use 128 permutations in 32 bands, and their candidates are checked exactly. Recall is against an exhaustive
search.
"""

import importlib
import importlib.util
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.report import Findings, Table, Target, require, seconds
from benchmarks.timing import process, race, scratch
from eval_pipeline.core.common import cells
from eval_pipeline.core.contracts.leakage_settings import Leakage
from eval_pipeline.features.leakage.search.inputs import CaseTexts
from eval_pipeline.features.leakage.search.search import Index

CASES, TEXTS, WORDS = 10_000, 100_000, 40
NGRAM, THRESHOLD = 3, 0.5
PERMUTATIONS, BANDS = 128, 32
ROUNDS = 5
Closest = dict[int, float]  # by case


class Corpus:
    """Words of 2 to 10 letters, with the frequencies of Zipf's law."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
        self.words = np.array(["".join(self.rng.choice(letters, n)) for n in self.rng.integers(2, 11, 50_000)], object)
        self.shares = (weights := 1 / np.arange(1, len(self.words) + 1)) / weights.sum()

    def texts(self, count: int, size: int = WORDS, before: str = "") -> list[str]:
        return [before + " ".join(row) for row in self.rng.choice(self.words, (count, size), p=self.shares).tolist()]

    def cases(self, sources: list[str]) -> list[str]:
        """A fifth are copies with up to six words replaced, which puts them on both sides of the threshold."""
        cases = self.texts(CASES)
        for place in range(0, CASES, 5):
            words = sources[self.rng.integers(len(sources))].split()
            for changed in self.rng.choice(WORDS, self.rng.integers(7), replace=False):
                words[changed] = self.rng.choice(self.words)
            cases[place] = " ".join(words)
        return cases


def shingles(text: str) -> list[str]:
    """The peers are spared punctuation, which these texts lack."""
    words = text.lower().split()
    return list(map(" ".join, zip(words, words[1:], words[2:], strict=False)))


def verified(cases: list[str], sources: list[str], pairs: Iterator[tuple[int, int]]) -> Closest:
    closest: Closest = {}
    for case, text in pairs:
        a, b = set(shingles(cases[case])), set(shingles(sources[text]))
        if (similarity := len(a & b) / len(a | b)) >= max(THRESHOLD, closest.get(case, 0)):
            closest[case] = similarity
    return closest


def exhaustive(cases: list[str], sources: list[str]) -> Closest:
    """Counts the overlap of every pair that has any, with no filter and no hash of ours."""
    holders, sizes, closest = defaultdict(list), [], {}
    for case, text in enumerate(cases):
        sizes.append(len(own := set(shingles(text))))
        for shingle in own:
            holders[shingle].append(case)
    for text in sources:
        own = set(shingles(text))
        for case, shared in Counter(case for shingle in own for case in holders.get(shingle, ())).items():
            if (similarity := shared / (sizes[case] + len(own) - shared)) >= max(THRESHOLD, closest.get(case, 0)):
                closest[case] = similarity
    return closest


def ours(cases: list[str], sources: list[str], contained: bool = False) -> Closest:
    settings = Leakage(threshold=THRESHOLD, ngram=NGRAM, skip=[] if contained else ["contained"])
    index = Index(CaseTexts.plain(cells.texts(cases)), np.arange(len(cases)), settings)
    hits = index.search([pa.table({"text": cells.texts(sources)})])
    return {hit.case: hit.similarity for hit in hits if hit.kind != "contained"}


def rensa(cases: list[str], sources: list[str]) -> Closest:
    library = importlib.import_module("rensa")
    sketch = partial(library.RMinHash.from_token_sets, num_perm=PERMUTATIONS, seed=0)
    index = library.RMinHashLSH(THRESHOLD, PERMUTATIONS, BANDS)
    index.insert_many(sketch(list(map(shingles, cases))))
    pairs = []
    for start in range(0, len(sources), 100):  # small batches stay in the cache, and are its fastest
        found = index.query_all(sketch(list(map(shingles, sources[start : start + 100]))))
        pairs += [(case, text) for text, some in enumerate(found, start) for case in some]
    return verified(cases, sources, iter(pairs))


def datasketch(cases: list[str], sources: list[str]) -> Closest:
    library = importlib.import_module("datasketch")

    def sketches(texts: list[str]) -> Iterator[object]:
        return library.MinHash.generator(([s.encode() for s in shingles(t)] for t in texts), num_perm=PERMUTATIONS)

    index = library.MinHashLSH(THRESHOLD, PERMUTATIONS)
    for case, sketch in enumerate(sketches(cases)):
        index.insert(case, sketch)
    return verified(cases, sources, ((c, t) for t, sketch in enumerate(sketches(sources)) for c in index.query(sketch)))


def against_peers(corpus: Corpus) -> Findings:
    sources = corpus.texts(TEXTS)
    cases = corpus.cases(sources)
    truth = exhaustive(cases, sources)
    tools: dict[str, Callable[..., Closest]] = {
        "eval-pipeline": ours,
        "with `contained` too": partial(ours, contained=True),
    }
    best = {}
    for peer in (rensa, datasketch):
        if importlib.util.find_spec(peer.__name__) is None:
            yield f"SKIPPED: {peer.__name__}, which is not installed."
        elif peer is datasketch:
            best = race({"datasketch": partial(peer, cases, sources)}, 1)
        else:
            tools["rensa"] = peer
    best = race({name: partial(tool, cases, sources) for name, tool in tools.items()}, ROUNDS) | best
    recall = {name: len(found.keys() & truth.keys()) / len(truth) for name, (_, found) in best.items()}
    yield Table(
        f"{CASES:,} cases against {TEXTS:,} texts of {WORDS} words, word {NGRAM}-grams at {THRESHOLD}",
        ["Tool", "Time", f"Recall of {len(truth):,} cases"],
        [[name, seconds(taken), f"{recall[name]:.1%}"] for name, (taken, _) in best.items()],
    )
    taken, found = best["eval-pipeline"]
    yield Target(
        "the same cases and similarities as an exhaustive search", f"{recall['eval-pipeline']:.1%}", found == truth
    )
    if "rensa" in best:
        yield Target.faster("against rensa", taken, best["rensa"].seconds, 2)


def command(cases: list[str], batches: Iterator[list[str]]) -> tuple[int, float, float]:
    """The leaked cases, CPU seconds and peak gigabytes of the whole command, with its default settings."""
    with scratch() as root:
        (folder := root / "datasets" / "qa").mkdir(parents=True)
        (folder / "suite.yaml").write_text(
            "{decision: Good, cases: {file: c.jsonl}, graders: {correct: {kind: exact}}}"
        )
        rows = ({"id": place, "input": text, "reference": "yes"} for place, text in enumerate(cases))
        (folder / "c.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        with (root / "train.jsonl").open("w") as file:
            for batch in batches:
                file.writelines(f'{{"input": "{text}"}}\n' for text in batch)
        code = "from eval_pipeline.features.leakage.leakage import leakage; print(leakage('qa', 'train.jsonl').leaked)"
        leaked, used, peak = process(sys.executable, Path(__file__).with_name("usage.py"), "-c", code, cwd=root).split()
    return int(leaked), float(used), int(peak) / 2**20


def at_scale(corpus: Corpus) -> Findings:
    first = corpus.texts(TEXTS)
    measured = {
        "1,000,000 texts": command(corpus.cases(first), (corpus.texts(TEXTS) if n else first for n in range(10)))
    }
    require(measured["1,000,000 texts"][0] >= CASES // 7, "copies were missed")
    for own in (8, 3):  # with three words of their own, every case is near every text
        made = partial(corpus.texts, size=own, before="".join(f"word{n} " for n in range(WORDS - own)))
        measured[f"{TEXTS:,} texts that share {WORDS - own} of {WORDS} words"] = command(
            made(CASES), iter([made(TEXTS)])
        )
    yield Table(
        f"`leakage` on {CASES:,} cases and a JSONL file, default settings",
        ["Source", "Cases found", "CPU time", "Peak memory"],
        [[name, f"{leaked:,}", seconds(used), f"{peak:.2f} GB"] for name, (leaked, used, peak) in measured.items()],
    )
    yield from (Target(f"{name} in 2 GB", f"{peak:.2f} GB", peak <= 2) for name, (_, _, peak) in measured.items())


def run() -> Findings:
    corpus = Corpus()
    yield from against_peers(corpus)
    yield from at_scale(corpus)
