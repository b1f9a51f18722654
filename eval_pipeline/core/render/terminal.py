"""Drawing a report in a terminal. Nothing in it is read as markup or as a control sequence."""

from collections.abc import Sequence
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from eval_pipeline.core.common.text import printable
from eval_pipeline.core.render.document import Card, Cards, Document, Field, Heading, Table

_GAP = 2
_COLOURS = {"direct": "green", "restated": "cyan", "bridged": "yellow", "not_comparable": "red"}


def show(document: Document) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 400  # a log or a pipe has no edge to wrap at
    for previous, block in zip([None, *document], document, strict=False):
        if previous is not None and block and (isinstance(block, Heading) or not isinstance(previous, Heading)):
            console.print()
        if isinstance(block, Table):
            print("\n".join(_lines(block, console)))
        elif isinstance(block, Cards):
            _show_cards(block, console)
        elif isinstance(block, Heading):
            console.print(Text(printable(block.text), style="bold"), soft_wrap=True)
        else:
            # Not wrapped here, so that a command in it can be copied whole.
            console.print(Text(printable(block)), soft_wrap=True)


def _show_cards(block: Cards, console: Console) -> None:
    indent = 1 + _GAP + max((cell_len(field.label) for card in block.cards for field in card.fields), default=0)
    for number, card in enumerate(block.cards):
        console.print(Text("\n" * bool(number) + printable(card.title), style="bold"), soft_wrap=True)
        print("\n".join(_card_lines(card, block.sides, indent, console)))
        if card.command:
            print(printable(card.command))


def _card_lines(card: Card, sides: Sequence[str], indent: int, console: Console) -> list[str]:
    """Each label with its text wrapped beside it. Two texts share the width, under the names of their sides."""
    fields = list(card.fields)
    if paired := [place for place, field in enumerate(fields) if len(field.texts) > 1]:
        fields.insert(paired[0], Field("", [f"{side}:" for side in sides]))
    rows = [(field, [printable(text).expandtabs(4) for text in field.texts]) for field in fields]
    full = max(console.width - indent, 20)
    widest = max((cell_len(line) for _, texts in rows if len(texts) > 1 for line in texts[0].split("\n")), default=0)
    left = min((full - _GAP) // 2, widest)
    lines = []
    for field, texts in rows:
        widths = (left, full - _GAP - left) if len(texts) > 1 else (full,)
        columns = [
            Text(text).wrap(console, width, overflow="fold" if field.wraps else "ellipsis", no_wrap=not field.wraps)
            for text, width in zip(texts, widths, strict=True)
        ]
        for number, (*first, last) in enumerate(zip_longest(*columns, fillvalue=Text())):
            start = "".join(set_cell_size(part.plain, left + _GAP) for part in first)
            label = "" if number else f" {printable(field.label)}"
            lines.append(f"{set_cell_size(label, indent)}{start}{last}".rstrip())
    return lines


def _widths(table: Table, available: int) -> list[int]:
    """Column widths that fit. Headers wrap first and then the widest text, and no word or figure is cut in two."""
    columns = [[printable(row[place]) for row in table.rows] for place in range(len(table.align))]
    titles = list(map(printable, table.header)) or [""] * len(columns)

    def widest(texts: list[str]) -> int:
        return max(map(cell_len, texts), default=0)

    widths = [widest([title, *cells]) for title, cells in zip(titles, columns, strict=True)]
    for wrap_cells in (False, True):
        narrowest = [
            widest(title.split() + (" ".join(cells).split() if wrap_cells and side == "l" else cells))
            for title, cells, side in zip(titles, columns, table.align, strict=True)
        ]
        while sum(widths) > available and (
            shrinkable := [place for place, width in enumerate(widths) if width > narrowest[place]]
        ):
            widths[max(shrinkable, key=widths.__getitem__)] -= 1
    return widths


def _lines(table: Table, console: Console) -> list[str]:
    gaps = _GAP * (len(table.align) - 1) + 1
    widths = _widths(table, console.width - gaps)
    grid = Grid.grid()
    for place, (side, width) in enumerate(zip(table.align, widths, strict=True)):
        grid.add_column(width=_GAP if place else 1)
        grid.add_column(justify="right" if side == "r" else "left", width=width)

    def add(row: Sequence[str], style: str = "") -> None:
        grid.add_row(*(part for cell in row for part in ("", Text(printable(cell), style or _COLOURS.get(cell, "")))))

    if table.header:
        add(table.header, "bold")
        add([("-" if console.options.ascii_only else "─") * width for width in widths])
    for row in table.rows:
        add(row)
    available, console.width = console.width, sum(widths) + gaps
    with console.capture() as captured:
        console.print(grid)
    console.width = available
    return [line.rstrip() for line in captured.get().splitlines()]
