"""Finding the new texts that look like rewordings of old ones, without comparing every pair."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

# A word counts for more the rarer it is, so that "Are all … ?" makes no two questions alike. Short texts have too few
# words to survive a typing error, so there the letters count as well.
_QUERY = r"""
WITH docs AS MATERIALIZED (
    SELECT side, place, lower(trim(text)) AS text,
        regexp_extract_all(lower(text), '[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|' || $word) AS words
    FROM texts
), terms AS MATERIALIZED (
    SELECT side, place, hash(unnest(list_distinct(words))) AS term FROM docs
), keys AS MATERIALIZED (
    SELECT side, place, term FROM terms WHERE side < 2
    UNION ALL
    SELECT side, place, unnest(list_distinct(list_transform(list_zip(words, words[2:]), lambda pair: hash(pair))))
    FROM docs WHERE side < 2
    UNION ALL
    SELECT side, place, hash(words) FROM docs WHERE side < 2
    UNION ALL
    SELECT side, place, 0 FROM docs WHERE side < 2
), rare AS MATERIALIZED (
    FROM keys SEMI JOIN (
        SELECT term FROM keys GROUP BY term HAVING count_if(side = 0) * count_if(side = 1) BETWEEN 1 AND $pairs
    ) USING (term)
), pairs AS MATERIALIZED (
    SELECT a.place AS old, b.place AS new FROM rare a JOIN rare b USING (term) WHERE a.side = 0 AND b.side = 1
    GROUP BY a.place, b.place
    QUALIFY row_number() OVER (PARTITION BY b.place ORDER BY count(*) DESC, a.place) <= $candidates
), weighted AS MATERIALIZED (
    SELECT side, place, term, weight FROM terms JOIN (
        SELECT term, ln(1 + (SELECT count(*) FROM docs) / count(*)) ** 2 AS weight FROM terms GROUP BY term
    ) USING (term) WHERE side < 2
), sizes AS (
    SELECT side, place, text, size
    FROM docs LEFT JOIN (SELECT side, place, sum(weight) AS size FROM weighted GROUP BY ALL) USING (side, place)
), shared AS (
    SELECT old, new, sum(a.weight) AS weight FROM pairs
    JOIN weighted a ON a.side = 0 AND a.place = old
    JOIN weighted b ON b.side = 1 AND b.place = new AND b.term = a.term
    GROUP BY ALL
), scored AS (
    SELECT old, new, coalesce(weight / sqrt(a.size * b.size), 0) AS by_words,
        CASE WHEN a.text = b.text THEN 1 WHEN greatest(strlen(a.text), strlen(b.text)) > 80 THEN 0
            ELSE 1 - levenshtein(a.text, b.text) / greatest(strlen(a.text), strlen(b.text)) END AS by_letters
    FROM pairs LEFT JOIN shared USING (old, new)
    JOIN sizes a ON a.side = 0 AND a.place = old
    JOIN sizes b ON b.side = 1 AND b.place = new
)
SELECT old, new, round(greatest(by_words, by_letters), 3) AS similarity FROM scored
WHERE by_words >= 0.5 OR by_letters >= 0.8 ORDER BY similarity DESC, old, new
"""
_WORD = r"[^\s\pZ\pP\pS\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]+"
_BACKGROUND = 2_000


class Pair(NamedTuple):
    old: int
    new: int
    similarity: float


def rewordings(old: pa.Array, new: pa.Array, others: pa.Array) -> list[Pair]:
    """One-to-one pairs, the likeliest first. `others`, the unchanged texts, show which words are common."""
    if not len(old) or not len(new):
        return []
    from eval_pipeline.core.common.database import connect

    sides = old, new, others.take(np.arange(0, len(others), len(others) // _BACKGROUND + 1))
    texts = pa.concat_tables(
        pa.table({"side": np.full(len(text), side, np.int8), "place": np.arange(len(text)), "text": text})
        for side, text in enumerate(sides)
    )
    # Only texts that share a rare word or pair of words are compared. With few texts, every word is rare enough.
    budget = {"pairs": max(9, 100_000 // (len(old) + len(new))), "candidates": max(3, 10_000 // len(new))}
    with connect() as database:
        database.register("texts", texts)
        scored = database.execute(_QUERY, {"word": _WORD, **budget}).fetchall()
    pairs, taken_old, taken_new = [], set(), set()
    for pair in map(Pair._make, scored):
        if pair.old not in taken_old and pair.new not in taken_new:
            pairs.append(pair)
            taken_old.add(pair.old)
            taken_new.add(pair.new)
    return pairs
