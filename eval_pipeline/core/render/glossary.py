"""The product's own words, which a report or a page of help explains once if it uses them."""

import re
from collections.abc import Iterable

from eval_pipeline.core.render.document import Document, Heading, Table, paragraph

MEANINGS = {
    "draw": "one sample of a system's outputs, made by calling it on the cases",
    "anchor": "a system whose outputs are scored under both versions",
    "restated": "the old system is scored again under the new version",
    "family": "related cases that count as one, such as one conversation; a case with none is its own",
    "effective": "how many independent cases they are worth, given their weights and families of related cases",
}
# Not as part of a name, an option or a path, such as `draw-3f40`, `--draws` or `family.csv`.
_USES = re.compile(r"(?<![\w/=-])(draw|anchor|restated|family)s?(?![\w/@=]|[-.]\w)")


def definitions(texts: Iterable[str]) -> dict[str, str]:
    """The meaning of each word that the texts use without explaining it."""
    text = " ".join(" ".join(texts).split())
    used = set(_USES.findall(text.lower().replace("families", "family")))
    return {word: meaning for word, meaning in MEANINGS.items() if word in used and meaning not in text}


def explained(document: Document) -> Document:
    """The report, ending with the meanings. Cards and most cells hold users' text, so they are not searched."""
    texts, columns = [], set()
    for block in document:
        if isinstance(block, Table):
            columns |= set(block.header)
            texts += [*block.header, *("restated" for row in block.rows if "restated" in row)]
        elif isinstance(block, Heading | str):
            texts.append(block.text if isinstance(block, Heading) else block)
    meanings = definitions(texts) | ({"effective": MEANINGS["effective"]} if "effective" in columns else {})
    return document + paragraph([f"{word}: {meaning}." for word, meaning in meanings.items()])
