"""`choice` and `numeric` on long worked answers, against math-verify; and on single outputs of a megabyte.

Three answers in four are stated outright, and most of the large outputs are built to be slow. Both sides run in
process.
"""

import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from math_verify import LatexExtractionConfig, StringExtractionConfig, parse, verify

from benchmarks.report import Findings, Table, Target, ratio, require, seconds
from benchmarks.timing import race
from eval_pipeline.core.graders.answers.reasons import NoAnswerError
from eval_pipeline.core.graders.builtin import Scorer
from eval_pipeline.core.graders.kinds.final_answer import Choice, Numeric

ANSWERS, STEPS, ROUNDS = 500, 25, 3
MEGABYTE = 10**6
LETTERS = "ABCDEFGHIJ"
ENDINGS = (
    "Thus, the answer is $\\boxed{{{}}}$.",
    "Therefore:\n\\[\n\\boxed{{{}}}\n\\]",
    "The final answer is ${}$. I hope it is correct.",
    "So in the end we get {}.",
)
# Repeated to a megabyte. Each is the worst case of some pattern.
FILLERS = (" ", "*", "(", "{", "1", "1,", "1 ", "-1", "\n", "answer ", "answer is ", "Answer: the 答案", "\\boxed{")
FILLERS += ("A or ", "A is correct ", "[1] ", "```", "\\frac{1}{", "İ", "H2O ", "(1) ", "is (", "<answer>", "$1$")
FILLERS += ("The answer is that 1 and ", "Answer: 1 + 1 = ", "is A, ")
Pairs = list[tuple[str, str]]  # a reference and an output


def working(rng: random.Random, steps: int) -> str:
    lines = []
    for step in range(1, steps + 1):
        a, b = rng.randint(2, 900), rng.randint(2, 900)
        lines.append(
            f"{step}. **Update the total.** With \\( v = {a} \\, \\text{{m/s}} \\) from before, we get:\n"
            f"\\[ E = \\frac{{1}}{{2}} \\times {2 * b} \\times {a} = {a * b:,} \\]"
        )
    return "\n\n".join(lines) + "\n\n"


def worked_answers(kind: str) -> tuple[Pairs, list[bool]]:
    """The pairs, and which of them are right."""
    rng, pairs, right = random.Random(0), [], []
    for _ in range(ANSWERS):
        reference, other = rng.sample(LETTERS, 2) if kind == "choice" else map(str, rng.sample(range(10**6), 2))
        right.append(rng.random() < 0.7)
        pairs.append((reference, working(rng, STEPS) + rng.choice(ENDINGS).format(reference if right[-1] else other)))
    return pairs, right


def ours(scorer: Scorer, pairs: Pairs) -> list[bool]:
    return [bool(scorer.score(scorer.expect(reference), output)[0]) for reference, output in pairs]


def peer(kind: str, pairs: Pairs) -> list[bool]:
    config = [StringExtractionConfig(tuple(LETTERS)), LatexExtractionConfig()]
    read = partial(parse, extraction_config=config) if kind == "choice" else parse
    return [verify(read(f"${reference}$"), read(output)) for reference, output in pairs]


def read_one(scorer: Scorer, text: str) -> None:
    with suppress(NoAnswerError):
        scorer.score([], text)


def megabytes(answer: str) -> dict[str, str]:
    steps = working(random.Random(0), 10_000)[:MEGABYTE]
    stated = f"\nThe answer is {answer}.\n"
    texts = {"stated last": steps + stated, "stated first": stated + steps, "never stated": steps}
    return texts | {f"{filler!r} repeated": filler * (MEGABYTE // len(filler.encode())) for filler in FILLERS}


def run() -> Findings:
    rows, targets = [], []
    for kind, scorer, answer in (
        ("choice", Choice().scorer(), "B"),
        ("numeric", Numeric().scorer(), "7"),
    ):
        pairs, right = worked_answers(kind)
        contenders: dict[str, Callable[[], list[bool]]] = {
            "ours": partial(ours, scorer, pairs),
            "peer": partial(peer, kind, pairs),
        }
        best = race(contenders, ROUNDS)
        require(best["ours"].result == right, f"{kind} misread an answer")
        texts = megabytes(answer)
        require(
            all(ours(scorer, [(answer, texts[name]) for name in ("stated last", "stated first")])), "a long misread"
        )
        large = race({name: partial(read_one, scorer, text) for name, text in texts.items()}, ROUNDS)
        slowest = max(large, key=lambda name: large[name].seconds)
        own, other = best["ours"].seconds, best["peer"].seconds
        agreeing = sum(a == b for a, b in zip(best["peer"].result, right, strict=True))
        rows.append([kind, seconds(own), seconds(other), ratio(own, other), f"{agreeing} of {ANSWERS}"])
        rows[-1] += [seconds(large["stated last"].seconds), f"{seconds(large[slowest].seconds)}, {slowest}"]
        targets += [
            Target.faster(f"{kind} on worked answers, against math-verify", own, other, 10),
            Target.within(f"{kind} on the slowest of {len(texts)} outputs of 1 MB", large[slowest].seconds, 0.05),
        ]
    yield Table(
        f"Grading {ANSWERS} worked answers of {STEPS} steps, and single outputs of 1 MB; best of {ROUNDS}",
        ["Grader", "eval-pipeline", "math-verify", "Ratio", "math-verify right", "1 MB of working", "Slowest 1 MB"],
        rows,
    )
    yield from targets
