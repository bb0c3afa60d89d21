"""The terminal. Nothing printed here is read as markup, and no character of a user's text can steer it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.progress import Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

console = Console(markup=False, emoji=False, highlight=False)


def printable(text: str, keep: str = "") -> str:
    """With each control character that is not in `keep` spelled out, as `\\x1b`."""
    return "".join(letter if letter.isprintable() or letter in keep else repr(letter)[1:-1] for letter in text)


def tell(text: str) -> None:
    console.print(printable(text), soft_wrap=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*map(printable, headings), box=box.SIMPLE_HEAD)
    for column in table.columns:
        column.overflow = "fold"
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    console.print(table)


def show_counts(heading: str, counts: Mapping[str, int]) -> None:
    show_table([heading, ""], [(name, f"{count:,}") for name, count in counts.items()])


def with_progress[T](items: Iterable[T], name: str) -> Iterator[T]:
    """A running count, on a terminal."""
    columns = TextColumn("{task.completed:,.0f} " + name), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=None)
        for item in items:
            yield item
            progress.advance(task)
