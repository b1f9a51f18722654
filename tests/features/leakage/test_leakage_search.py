"""The searches against brute force."""

import random
import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eval_pipeline.core.common.cells import texts
from eval_pipeline.core.contracts.leakage_settings import Leakage
from eval_pipeline.features.leakage.search import arrays, search
from eval_pipeline.features.leakage.search.contained import Contained
from eval_pipeline.features.leakage.search.inputs import CaseTexts
from eval_pipeline.features.leakage.search.near import Near
from eval_pipeline.features.leakage.search.search import Index
from eval_pipeline.features.leakage.search.words import Words

VOCABULARY = ["a", "B", "cc", "Été", "eightlet", "eightlets", "eightlett", "x" * 16, "x" * 17, "7", "straße", "?"]


def split(text):
    return re.findall(r"[^\W_]+", text.casefold())


def grams(text, n):
    words = split(text)
    return {tuple(words[i : i + n]) for i in range(max(len(words) - n + 1, 1))} if words else set()


def jaccard(a, b):
    shared = len(a & b)
    return shared and shared / (len(a) + len(b) - shared)


def hits(cases, sources, most=1, **settings):
    index = Index(CaseTexts.plain(texts(cases)), np.arange(len(cases)), Leakage(**settings))
    found = index.search([pa.table({"text": texts(sources), "row": range(len(sources))})], most)
    return [(hit.case, hit.passage["row"], hit.kind, hit.similarity) for hit in found]


def every(pairs):
    return {(c, t): s for found in pairs for c, t, s in zip(*(column.tolist() for column in found), strict=True)}


sentences = st.lists(st.lists(st.sampled_from(VOCABULARY), max_size=12).map(" ".join), min_size=1, max_size=25)


@pytest.mark.parametrize("ngram", [1, 2, 3])
@given(sentences, sentences, st.sampled_from([0.01, 0.2, 1 / 3, 0.5, 0.6, 0.7, 0.8, 0.9, 1]))
def test_near_finds_every_pair_and_no_other(ngram, cases, sources, threshold):
    sources = sources + [text + " cc" for text in cases] + [text[2:] for text in cases]
    near = Near(Words.of(texts(cases)), threshold, ngram)
    expected = {
        (c, t): similarity
        for c, case in enumerate(cases)
        for t, text in enumerate(sources)
        if (similarity := jaccard(grams(case, ngram), grams(text, ngram))) >= threshold
    }
    assert every(near.pairs(Words.of(texts(sources)), np.zeros(len(cases)))) == expected


@pytest.mark.parametrize(("seed", "most"), [(0, 1), (1, 3), (2, 1)])
def test_the_strongest_are_kept_across_batches_though_weaker_pairs_are_pruned(monkeypatch, seed, most):
    monkeypatch.setattr(search, "BATCH_BYTES", 20_000)
    monkeypatch.setattr(arrays, "MAX_PAIRS", 9_000)
    rng, template = random.Random(seed), " ".join(f"t{i}" for i in range(20))

    def made(count):
        return [
            f"{template} " + " ".join(f"w{rng.randrange(40)}" for _ in range(rng.randint(2, 7))) for _ in range(count)
        ]

    cases, sources = made(150), list(dict.fromkeys(made(1_500)))
    found, sets = hits(cases, sources, most, threshold=0.7), [grams(text, 1) for text in sources]
    for place, case in enumerate(cases):
        own = grams(case, 1)
        expected = sorted((jaccard(own, other) for other in sets), reverse=True)[:most]
        assert [similarity for c, _, _, similarity in found if c == place] == expected


@given(st.randoms(use_true_random=False), st.integers(5, 9))
def test_contained_finds_every_run_and_measures_what_it_covers(rng, run):
    def some(most):
        return rng.choices("abcdef", k=rng.randint(0, most))

    cases = [some(20) for _ in range(8)]
    sources = [some(4) + case[rng.randint(0, 4) : rng.randint(6, 20)] + some(2) + case[-run:] for case in cases * 2]
    expected = {}
    for c, case in enumerate(cases):
        size = min(run, len(case))
        for t, text in enumerate(sources):
            starts = [i for i in range(len(case) - size + 1) if "".join(case[i : i + size]) in "".join(text)]
            if starts and size >= 5:
                expected[c, t] = len({i + j for i in starts for j in range(size)}) / len(case)
    words = Words.of(texts([" ".join(case) for case in cases]))
    contained = Contained(words, words, np.zeros(len(cases), np.int64), run)
    assert every(contained.pairs(Words.of(texts([" ".join(text) for text in sources])))) == expected


def test_a_template_that_the_cases_share_is_not_contained():
    template = "Read the message from our customer below with care and answer it in one polite sentence please: "
    cases = [f"{template}{n} is the order that never came to flat {n}" for n in range(4)]
    found = hits(
        cases, [template + "anything", f"A user wrote that {cases[2][len(template) :]}, and left."], threshold=1
    )
    assert found == [(2, 1, "contained", 10 / 27)]


@pytest.mark.parametrize(
    ("case", "source", "kind"),
    [
        ("Where is it?", "Where is it?", "exact"),
        ("Where is it?", "  WHERE_is…it", "normalized"),
        ("Große Straße", "GROSSE STRASSE", "normalized"),
        ("café ＡＢ", "cafe\u0301 ab", "normalized"),  # noqa: RUF001
        ("café", "cafe", None),
        ("कम", "काम", None),
        ("👍", "👍", "exact"),
        ("👍", "👎", None),
        ("我的银行卡丢了请问应该怎么办理挂失", "我的银行卡丢了请问应该怎么办理挂失呢", "near"),
        ("我的银行卡丢了请问应该怎么办理挂失", "挂办应问了卡银我失理么怎该请丢行的", None),
        ("ฉันทำบัตรเครดิตหายต้องทำอย่างไร", "ฉันทำบัตรเครดิตหายต้องทำอย่างไรดี", "near"),
        ("カードをなくしました", "昨日駅で財布を落として、カードをなくしましたと銀行に電話で伝えた", "contained"),
    ],
)
def test_kinds_in_any_script(case, source, kind):
    assert [hit[2] for hit in hits([case], [source])] == [kind] * bool(kind)
