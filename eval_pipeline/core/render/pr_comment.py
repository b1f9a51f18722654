"""A report as Markdown that fits in a pull request's comment."""

from dataclasses import replace

from eval_pipeline.core.render.document import IN_JSON, MOST_ROWS, Cards, Document, Heading, Table, to_markdown
from eval_pipeline.core.render.glossary import explained

# GitHub refuses a comment of over 65,536 characters, and one comment may hold the reports of three commands.
MOST_BYTES = 21_000
_SHORTENED = "\nThis is shortened to fit a comment. The command's own output and --json have more.\n"
_FEWEST_LINES, _LONGEST_LINE = 12, 1000


def comment(document: Document) -> str:
    """Tables first lose the rows that decide nothing, and then the others. The verdict leads, so it always stays."""
    document = explained(document)
    if len((text := to_markdown(document)).encode()) <= MOST_BYTES:
        return text
    room = MOST_BYTES - len(_SHORTENED)
    tries = [*((spare, MOST_ROWS) for spare in (40, 20, 10, 5, 2, 1, 0)), *((0, most) for most in (20, 5, 1, 0))]
    for spare, most in tries:
        if len(content := to_markdown(_shortened(document, spare, most)).encode()) <= room:
            break
    return content[: content.rfind(b"\n", 0, room) + 1].decode() + _SHORTENED


def _shortened(document: Document, spare: int, most: int) -> Document:
    """Each table keeps its deciding rows, up to `most`, or else `spare` rows. One with none left loses its heading."""
    blocks: Document = []
    for block in (block.as_table() if isinstance(block, Cards) else block for block in document):
        if isinstance(block, Table):
            if count := max(min(block.deciding, most), spare):
                gap = [["…", *[""] * (len(block.align) - 1)]] * (len(block.rows) > count)
                blocks.append(replace(block, rows=[*block.rows[:count], *gap]))
            elif len(blocks) > 1 and isinstance(blocks[-1], Heading):
                blocks.pop()
        elif isinstance(block, Heading):
            blocks.append(block)
        elif not block.endswith(f" more rows{IN_JSON}"):  # that count would now be wrong
            lines = block.splitlines()[: max(most, _FEWEST_LINES)]
            blocks.append("\n".join(line[:_LONGEST_LINE] + "…" * (len(line) > _LONGEST_LINE) for line in lines))
    return blocks
