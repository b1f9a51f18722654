"""Drawing a report in a terminal. Nothing in it is read as markup or as a control sequence."""

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from eval_pipeline.records.text import printable
from eval_pipeline.reports.document import Document, Heading, Table

_COLOURS = {"direct": "green", "restated": "cyan", "bridged": "yellow", "not_comparable": "red"}


def show(document: Document) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 400  # a log or a pipe has no edge to wrap at
    for previous, block in zip([None, *document], document, strict=False):
        if previous is not None and block and (isinstance(block, Heading) or not isinstance(previous, Heading)):
            console.print()
        if isinstance(block, Table):
            with console.capture() as captured:
                console.print(_grid(block))
            print("\n".join(line.rstrip() for line in captured.get().splitlines()))
        elif isinstance(block, Heading):
            console.print(Text(printable(block.text), style="bold"), soft_wrap=True)
        else:
            # Never wrapped by us, so that a command in it can be copied whole.
            console.print(Text(printable(block)), soft_wrap=True)


def _grid(table: Table) -> Grid:
    header = bool(table.header)
    grid = Grid(box=box.SIMPLE_HEAD if header else None, show_header=header, show_edge=False, collapse_padding=header)
    for place, side in enumerate(table.align):
        title = Text(printable(table.header[place]) if header else "")
        grid.add_column(title, justify="right" if side == "r" else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*(Text(printable(cell), style=_COLOURS.get(cell, "")) for cell in row))
    return grid
