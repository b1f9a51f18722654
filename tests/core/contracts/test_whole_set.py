"""Precision, recall, F1, BLEU and chrF. Expected values come from scikit-learn and sacrebleu."""

import csv
import random
from itertools import product

import numpy as np
import pytest
import sacrebleu
from pytest import approx
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from eval_pipeline.core.common import cells
from eval_pipeline.core.contracts.metric_kinds.bleu_chrf import Bleu, Chrf, CorpusMetric
from eval_pipeline.core.contracts.metric_kinds.precision_recall_f1 import F1, Precision, Recall
from eval_pipeline.core.contracts.metrics import resolve_metrics
from eval_pipeline.core.graders.kinds.text import Exact
from eval_pipeline.core.results.case_scores import samples_key
from eval_pipeline.core.stats.intervals import Groups
from tests.support.gating import activate, bless, blessed, clone, gated, releasing, revise
from tests.support.measuring import bridge, cases, nonzero, read_jsonl
from tests.support.repo import row

KINDS = ("precision", "recall", "f1")
AVERAGES = ("macro", "micro", "weighted")
WORDS = ["the", "cat", "sat", "on", "a", "mat", ",", "and", "The", "dog", "ran", "3.5", "km", "to", "it", "."]


def class_metrics(label):
    choices = [*({"average": average} for average in AVERAGES), {"label": label}]
    return {
        f"{kind}_{next(iter(choice.values()))}": {"kind": kind, "of": "correct"} | choice
        for kind, choice in product(KINDS, choices)
    }


def by_sklearn(settings, references, answers, weights=None):
    """An answer of None is no class."""
    labels = {*references, *(answers if settings.get("average") == "micro" else ())} - {None}
    figures = precision_recall_fscore_support(
        references,
        [answer or "" for answer in answers],
        labels=[settings["label"]] if "label" in settings else sorted(labels),
        average=settings.get("average", "macro"),
        sample_weight=weights,
        zero_division=0,
    )
    return figures[KINDS.index(settings["kind"])]


def by_sacrebleu(settings, references, answers):
    options = {key: value for key, value in settings.items() if key not in ("kind", "of")}
    lists = [reference if isinstance(reference, list) else [reference] for reference in references]
    streams = [[each[place] if place < len(each) else None for each in lists] for place in range(max(map(len, lists)))]
    metric = sacrebleu.BLEU(force=True, **options) if settings["kind"] == "bleu" else sacrebleu.CHRF(**options)
    return metric.corpus_score([answer or "" for answer in answers], streams).score


def sentence(rng):
    return " ".join(rng.choices(WORDS, k=rng.randint(1, 12)))


def garbled(rng, text, share=0.25):
    return " ".join(word if rng.random() > share else rng.choice([*WORDS, ""]) for word in text.split())


def test_mmlus_figures_per_slice_and_with_weights(repo, public_data):
    source, model = public_data / "mmlu-redux", "google_gemini-1.5-pro-001"
    rows = [case | {"w": 1 + len(case["question"]) % 5} for case in read_jsonl(source / "cases.jsonl")]
    with (source / "predictions.csv").open() as file:
        given = {line["id"]: line[model] for line in csv.DictReader(file)}
    repo.start(
        rows,
        {"kind": "recorded", "file": str(source / "predictions.csv"), "output": model},
        cases={"file": "cases.jsonl", "input": "question", "reference": "answer"},
        graders={"correct": {"kind": "exact"}},
        metrics=(metrics := class_metrics("C")),
        slices={"error_type": {"by": "error_type"}},
        aggregation={"interval": "bootstrap", "resamples": 1000},
        weights={"column": "w"},
    )
    result = repo.run()
    for found in (found for found in result["rows"] if found["metric"] in metrics):
        among = [case for case in rows if found["slice"] in ("all", f"error_type={case['error_type']}")]
        columns = [c["answer"] for c in among], [given[c["id"]] or None for c in among], [c["w"] for c in among]
        assert found["estimate"] == approx(by_sklearn(metrics[found["metric"]], *columns), abs=1e-9)
        assert found["lower"] <= found["estimate"] <= found["upper"] > found["lower"]
    assert row(result, metric="f1_macro")["method"] == "bootstrap"


def test_classes_are_what_the_grader_read_in_each_repeat(repo):
    """With errors, unreadable answers, an invented class, and a slice that lacks a class."""
    rng, metrics = random.Random(0), class_metrics("eel")
    rows = cases(60, part=lambda n: n % 2, reference=lambda n: rng.choice(["cat", "dog", "eel"][: 2 + n % 2]))
    options = {
        "It is: CAT": "cat",
        "It is: dog": "dog",
        "It is: Eel": "eel",
        "It is: yak": "yak",
        "Hm": None,
        None: None,
    }
    outputs = [(case, n, rng.choice([*options, f"It is: {case['reference']}"])) for case in rows for n in (0, 1)]
    lines = [{"id": c["id"], "n": n, "output": {"said": text} if text else {}} for c, n, text in outputs]
    repo.write("s.jsonl", lines)
    repo.start(
        rows,
        {"kind": "recorded", "file": "s.jsonl", "repeat": "n"},
        graders={"correct": {"kind": "exact", "select": "said", "extract": r"is: (\w+)", "normalize": ["case"]}},
        metrics=metrics,
        slices={"part": {"by": "part"}},
        runner={"repeats": 2},
    )
    result = repo.run()
    read = [(c, c["reference"], options.get(text, c["reference"])) for c, _, text in outputs]
    for found in (found for found in result["rows"] if found["metric"] in metrics):
        _, *columns = zip(*(one for one in read if found["slice"] in ("all", f"part={one[0]['part']}")), strict=True)
        assert found["estimate"] == approx(by_sklearn(metrics[found["metric"]], *columns), abs=1e-9)
        assert found["system_error"] == row(result, found["slice"], metric="correct")["system_error"] > 0
    absent = row(result, "part=0", metric="recall_eel")
    assert (absent["lower"], absent["upper"]) == approx((0, 1), abs=1e-3)

    classes = ["cat", "dog", "eel", "none"]
    _, references, answers = zip(*read, strict=True)
    matrix = confusion_matrix(references, [a if a in classes else "none" for a in answers], labels=classes)
    (confusion,) = result["confusion"]
    counts = {(cell["reference"], cell["answer"] or "none"): cell["outputs"] for cell in confusion["cells"]}
    assert [[counts.get((a, b), 0) for b in classes] for a in classes] == matrix.tolist()
    assert repo.cli("verify").status == 0


def test_bleu_and_chrf_equal_sacrebleus_per_slice(repo):
    rng = random.Random(1)
    rows = cases(60, part=lambda n: min(n, 3), reference=lambda n: [sentence(rng) for _ in range(1 + n % 3)])
    outputs = {case["id"]: garbled(rng, case["reference"][-1]) for case in rows} | {"c0007": ""}
    metrics = {"bleu": {"kind": "bleu"}, "intl": {"kind": "bleu", "tokenize": "intl", "lowercase": True}}
    metrics |= {"chrf": {"kind": "chrf", "of": "correct"}, "plus": {"kind": "chrf", "word_order": 2}}
    repo.draft(rows, metrics=metrics, slices={"part": {"by": "part"}})
    repo.freeze()
    repo.record(s=outputs)
    for found in (found for found in repo.run()["rows"] if found["metric"] in metrics):
        among = [case for case in rows if found["slice"] in ("all", f"part={case['part']}")]
        columns = [case["reference"] for case in among], [outputs[case["id"]] for case in among]
        assert found["estimate"] == approx(by_sacrebleu(metrics[found["metric"]], *columns), abs=1e-9)
        assert found["n"] > 1 or (found["lower"], found["upper"]) == (0, 100)
    scores = dict(repo.sql("SELECT case_id, score FROM grades WHERE metric = 'bleu'"))
    assert scores == approx({c["id"]: sacrebleu.sentence_bleu(outputs[c["id"]], c["reference"]).score for c in rows})


@pytest.mark.parametrize("seed", range(2))
def test_the_effects_add_up_and_each_step_is_exact(repo, seed):
    rng, ids = random.Random(seed), [case["id"] for case in cases(30)]
    texts = ["the cat sat on a mat", "the dog sat on a mat today", "a dog ran to the cat"]
    old, new = ({case: rng.choice([*texts, texts[0].upper(), "the cat"]) for case in ids} for _ in range(2))
    repo.record(old=old, new=new)
    references = [{case: rng.choice(texts) for case in ids}]
    references.append({case: rng.choice([text, *texts]) for case, text in references[0].items()})
    weights = [dict.fromkeys(ids, 1), {case: rng.choice([1, 3]) for case in ids}]
    rulers = [class_metrics(texts[0]) | {"bleu": {"kind": "bleu"}, "chrf": {"kind": "chrf"}} for _ in range(2)]
    rulers[1] |= {"bleu": {"kind": "bleu", "lowercase": True}, "chrf": {"kind": "chrf", "word_order": 2}}
    rulers = [{name.replace(" ", "_"): settings for name, settings in ruler.items()} for ruler in rulers]
    rulers[1]["f1_macro"] = {"kind": "f1", "of": "correct", "label": texts[1]}
    versions = []
    for side, chosen in enumerate((ids[:26], ids[4:])):
        rows = [{"id": c, "input": c, "reference": references[side][c], "w": weights[side][c]} for c in chosen]
        graders = {"correct": {"kind": "exact", "normalize": ["case"] if side else False}}
        repo.draft(rows, graders=graders, metrics=rulers[side], weights={"column": "w"})
        versions.append(repo.freeze("redesign" if side else None))

    def score(metric, system, among, right, ruler, weighted=1):
        """A whole weight is that many copies."""
        among, settings = [case for case in among for _ in range(weights[weighted][case])], rulers[ruler][metric]
        wanted, given = [references[right][case] for case in among], [system[case] for case in among]
        if metric in ("bleu", "chrf"):
            return by_sacrebleu(settings, wanted, given)
        return by_sklearn(settings, wanted, [text.lower() if ruler else text for text in given])

    bridge(repo, *versions, "old")
    repo.run(suite=versions[1], system="new")
    compared, core = repo.json("compare", f"{versions[0]}/old", f"{versions[1]}/new"), ids[4:26]
    for metric in rulers[0]:
        a00, a01, a10, a11 = (score(metric, old, core, *mix) for mix in product((0, 1), repeat=2))
        first, kept = score(metric, old, ids[:26], 0, 0, 0), score(metric, old, core, 0, 0, 0)
        restated, last = (score(metric, system, ids[4:], 1, 1) for system in (old, new))
        expected = {"removed": kept - first, "weights": a00 - kept, "added": restated - a11, "system": last - restated}
        expected |= {"grader": (a01 - a00 + a11 - a10) / 2, "reference": (a10 - a00 + a11 - a01) / 2}
        found = row(compared, metric=metric)
        assert found["label"] == "restated" and nonzero(found["effects"]) == approx(nonzero(expected), abs=2e-9)
        assert sum(found["effects"].values()) == approx(found["raw"]) == approx(last - first)
        assert all(low < found["effects"][name] < high for name, (low, high) in found["effect_intervals"].items())


@pytest.mark.parametrize("kind", [Precision, Recall, F1, Bleu, Chrf])
def test_unscored_outputs_give_bounds_that_hold_the_true_figure(kind):
    """Each of 300 small slices has its own weights and gaps. The true figures are checked against the peers above."""
    rng, numbers, repeats = random.Random(2), np.random.default_rng(2), 2
    if kind in (Bleu, Chrf):
        declared = {"m": kind()}
        references = [[sentence(rng) for _ in range(rng.randint(1, 2))] for _ in range(200)]
        variants = [
            [t, garbled(rng, t), f"{t} {sentence(rng)}", t[:5], " ".join(r), ""] for r in references for t in r[:1]
        ]
    else:
        declared = {average: kind(of="g", average=average) for average in AVERAGES} | {"m": kind(of="g", label="c")}
        references = rng.choices("abcd", [5, 3, 1, 1], k=200)
        variants = [[right, right, right, *"abcde", None] for right in references]
    wanted = cells.encode([reference for reference in references for _ in range(repeats)])
    given = [rng.choice(each) for each in variants for _ in range(repeats)]
    given = cells.texts([None if answer is None else cells.encode_value(answer) for answer in given])
    members = [np.sort(numbers.choice(200, numbers.integers(1, 12), replace=False)) for _ in range(300)]
    groups, gaps = Groups(members, numbers.choice([1.0, 3.0], 200), np.arange(200) // 2), numbers.random(400) < 0.15
    for name in declared:
        metric = resolve_metrics({"g": Exact()}, declared, repeats)[name]
        whole = metric.samples(wanted, given)
        partial = np.where(gaps[:, None], metric.unknown_samples(wanted), whole)
        true, bounded = (
            metric.estimator.estimate(
                groups, metric.bounds({name: metric.slot_scores(s), samples_key(name): s}, repeats)
            )
            for s in (whole, partial)
        )
        assert (bounded.lower <= bounded.at_least).all() and (bounded.at_most <= bounded.upper).all()
        assert (bounded.at_least <= true.mean + 1e-9).all() and (true.mean <= bounded.at_most + 1e-9).all()
        assert 0 < np.isnan(bounded.mean).sum() < 300 and (true.upper - true.lower > 0.1).all()
        assert np.mean(bounded.at_most - true.mean) < 0.25 * metric.range[1]


@pytest.mark.parametrize("kind", [Precision, Recall, F1])
def test_erased_cases_give_close_bounds_that_hold_the_true_figure(kind):
    rng, numbers = random.Random(3), np.random.default_rng(3)
    declared = {average: kind(of="g", average=average) for average in AVERAGES} | {"m": kind(of="g", label="c")}
    references = rng.choices("abcd", [5, 3, 2, 1], k=400)
    wanted = cells.encode([reference for reference in references for _ in range(2)])
    given = cells.encode([rng.choice([right] * 5 + [*"abcde"]) for right in references for _ in range(2)])
    members = [np.sort(numbers.choice(400, numbers.integers(1, 12), replace=False)) for _ in range(600)]
    groups = Groups([*members, np.arange(5, 400)], numbers.choice([1.0, 3.0], 400), np.arange(400))
    for erased, widest in ((numbers.random(400) < 0.2, 1), (np.arange(400) == 7, 0.3)):
        for name, metric in list(resolve_metrics({"g": Exact()}, declared, 2).items())[1:]:
            whole = metric.samples(wanted, given)
            partial = np.where(numbers.random((800, 1)) < 0.02 * (widest == 1), metric.unknown_samples(wanted), whole)
            partial[erased.repeat(2)] = np.nan
            true, bounded = (
                metric.estimator.estimate(groups, metric.bounds({name: metric.slot_scores(s), samples_key(name): s}, 2))
                for s in (whole, partial)
            )
            ends = bounded.lower, bounded.at_least, true.mean, bounded.at_most, bounded.upper
            assert (np.diff(ends, axis=0) >= -1e-9).all()
            # In a macro average the case may be a class of its own.
            assert bounded.at_most[-1] - bounded.at_least[-1] <= (widest if name == "macro" else widest**3)


FRAUD = {kind: {"kind": kind, "of": "correct", "label": "fraud"} for kind in KINDS}


def transactions(relabelled=()):
    return cases(1000, reference=lambda n: "fraud" if n < 26 or n in relabelled else "legit")


def flags(*flagged):
    return {f"c{n:04}": "fraud" if any(n in each for each in flagged) else "legit" for n in range(1000)}


def test_a_fraud_classifier_with_half_its_alarms_false_is_shown_and_gated(repo):
    """It is added later, for no call, and decides in a clone that has only the committed baseline."""
    repo.draft(transactions(), gate={"claim": "suite"})
    repo.freeze()
    before = flags(range(20), range(100, 114))
    repo.record(old=before, same=before, new=flags(range(24), range(100, 124)))
    repo.run(system="old")
    bless(repo)
    assert row(gated(repo))["verdict"] == "pass"
    version = revise(repo, None, "extension", metrics=FRAUD, gate={"claim": "suite"})
    activate(repo, version)
    assert repo.sql("SELECT count(DISTINCT draw) FROM runs") == [(2,)]
    committed = "".join(path.read_text() for path in (repo.folder / "decisions").glob("*.json"))
    assert "legit" not in committed

    fresh = clone(repo)
    gate = gated(fresh)
    verdicts = {found["metric"]: found["verdict"] for found in gate["rows"]}
    assert verdicts == {"correct": "pass", "precision": "fail", "recall": "pass", "f1": "pass"}
    assert [row(gate, metric=name)["candidate"] for name in verdicts] == approx([0.974, 0.5, 24 / 26, 48 / 74])
    shown = fresh.cli("run", "qa", "--system", "new").out
    assert ["legit", "24", "950"] in [line.split() for line in shown.splitlines()]
    result = fresh.run(system="new")
    wilson = binomtest(24, 48).proportion_ci(method="wilson")
    assert [row(result, metric="precision")[end] for end in ("lower", "upper")] == approx(wilson, abs=0.01)
    listed = fresh.json("cases", "qa/new", "--metric", "recall", "--failed")["rows"]
    assert [(case["id"], case["reason"][:14]) for case in listed] == [(f"c002{n}", "false negative") for n in (4, 5)]

    passed = fresh.run("--gate", system="same")
    fresh.json(*releasing(passed["run"]))
    board = fresh.json("compare", "qa", "--metric", "precision")["leaderboard"]
    assert {one["system"]: one["rank"] for one in board} == {"old": 1, "same": 1, "new": 3}
    trend = fresh.json("history", "qa")["rows"]
    assert {one["estimate"] for one in trend if (one["metric"], one["system"]) == ("precision", "new")} == {0.5}
    assert "Answers that &#39;correct&#39; read" in (fresh.root / fresh.json("report", "qa")["path"]).read_text()
    assert fresh.cli("verify").status == 0


def test_a_carried_baseline_is_at_its_best_on_a_relabelled_case(repo):
    settings = {"metrics": {"f1": {"kind": "f1", "of": "correct", "average": "macro"}, "chrf": {"kind": "chrf"}}}
    repo.draft(transactions(), **settings)
    repo.freeze()
    repo.record(old=flags(range(25)), new=flags(range(13)))
    repo.run(system="old")
    bless(repo)
    fresh = clone(repo)
    fresh.write("systems.yaml", {"new": {"kind": "recorded", "file": "new.jsonl"}})
    (fresh.folder / "old.jsonl").unlink()
    activate(fresh, revise(fresh, rows := transactions([500]), **settings))
    gate, references = gated(fresh), [case["reference"] for case in rows]
    ends = [
        by_sklearn(settings["metrics"]["f1"], references, [*flags(range(25), more).values()]) for more in ([], [500])
    ]
    assert row(gate, metric="f1")["baseline_bounds"] == approx(ends)
    best = by_sacrebleu({"kind": "chrf"}, references, flags(range(25), [500]).values())
    least, most = row(gate, metric="chrf")["baseline_bounds"]
    assert least == 0 and best <= most <= 100
    assert fresh.cli("verify").status == 0


NOISY = """import random
def answer(text, lost):
    with open({calls!r}, "a") as calls:
        calls.write(".")
        n, slips = int(text.split()[-1]), random.Random(calls.tell()).random() < 0.1
    return "abcd"[(n + (slips or n % 4 == lost)) % 4]
"""


def test_noise_passes_after_further_draws_and_a_lost_class_fails(repo):
    rows = cases(400, reference=lambda n: "abcd"[n % 4])
    repo.write("app.py", NOISY.format(calls=str(repo.root.parent / "calls")))
    system = {"kind": "python", "call": "app.py:answer", "concurrency": 1}
    gate = {"claim": "suite", "metrics": {"correct": {"action": "report"}}}
    repo.draft(rows, metrics={"f1": {"kind": "f1", "of": "correct", "average": "macro"}}, gate=gate)
    repo.write(
        "systems.yaml",
        {name: system | {"arguments": {"lost": n}} for name, n in {"old": 8, "new": 9, "bad": 3}.items()},
    )
    repo.freeze()
    repo.run(system="old")
    bless(repo, "qa/old", "--draws", "3")
    passed = repo.run("--gate", system="new")
    found = row(passed["gate"], metric="f1")
    assert found["draws"] > 1 and found["method"] == "suite" and found["lower"] < found["delta"] < found["upper"]
    repo.json(*releasing(passed["run"]))
    quick = gated(repo, "--tier", "quick", system="bad")
    assert (quick["verdict"], quick["tier"]) == ("fail", "quick") and repo.cli("verify").status == 0


def test_the_quick_tier_goes_on_until_it_has_met_every_class(repo):
    rows = cases(1000, reference=lambda n: "no" if n == 7 else "yes")
    blessed(repo, rows, old=[7], metrics={"f1": {"kind": "f1", "of": "correct", "average": "macro"}})
    gate = gated(repo, "--tier", "quick")
    assert row(gate, metric="f1")["delta"] == approx(-0.5, abs=0.01) and gate["verdict"] != "pass"


def test_a_holdout_cannot_put_its_classes_in_git(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("EVAL_PIPELINE_SEALED", str(tmp_path / "sealed"))
    repo.draft(transactions(), metrics=FRAUD, role="holdout")
    assert "would give a holdout's references away" in repo.cli("freeze", "qa", "--reason", "a test", "--by", "a").err


def test_split_leaves_the_classes_out_of_the_holdout(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("EVAL_PIPELINE_SEALED", str(tmp_path / "sealed"))
    gate, slices = {"metrics": {"f1": {"minimum": 0.5}}}, {"s": {"where": "true", "must_pass": ["recall"]}}
    repo.draft(transactions(), metrics=FRAUD, gate=gate, slices=slices)
    assert any("leaves out precision, recall" in note for note in repo.json("split", "qa")["notes"])
    for suite in ("qa", "qa-holdout"):
        repo.json("freeze", suite, "--reason", "a test", "--by", "a")
    assert "f1" in (repo.folder / "suite.yaml").read_text()


def test_a_case_flips_once_however_many_metrics_follow_its_grader(repo):
    blessed(repo, cases(100), metrics={"f1": {"kind": "f1", "of": "correct", "average": "macro"}}, new=[1, 2])
    gate = gated(repo)
    assert [flip["metric"] for flip in gate["flips"]] == ["correct"] * gate["flip_count"] == ["correct"] * 2


def test_another_revision_is_another_ruler(repo, monkeypatch):
    blessed(repo, metrics={"bleu": {"kind": "bleu"}})
    monkeypatch.setattr(CorpusMetric, "revision", 2)
    assert "a revision of 'bleu'" in repo.refused("run", "qa", "--system", "new")
    assert "bleu" in repo.cli("status", "qa").out


@pytest.mark.parametrize(
    ("metric", "settings", "words"),
    [
        ({"kind": "f1", "of": "correct"}, {}, "either `label`"),
        (FRAUD["f1"] | {"label": "Yess"}, {}, "no case has the reference 'Yess'"),
        (FRAUD["f1"], {"graders": {"correct": {"kind": "contains"}}}, "reads no class"),
        (FRAUD["f1"], {"rows": cases(3, reference=["a", "b"])}, "c0000, c0001, c0002 is not one class"),
        ({"kind": "bleu", "tokenize": "flores200"}, {}, "tokenize"),
        ({"kind": "bleu", "of": "correct"}, {"graders": {"correct": {"kind": "regex", "pattern": "a"}}}, "remove `of`"),
        (
            {"kind": "chrf"},
            {"graders": {"g": {"kind": "regex", "pattern": "a"}}, "rows": cases(1, reference="")},
            "no text",
        ),
    ],
)
def test_a_metric_that_cannot_be_made_is_refused(repo, metric, settings, words):
    repo.draft(**{"rows": cases(3)} | settings, metrics={"m": metric})
    assert words in repo.refused("freeze", "qa", "--reason", "a test", "--by", "author")
