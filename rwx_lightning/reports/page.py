"""Fill a page's template. Every value is escaped, and the page may load nothing from elsewhere."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rwx_lightning.files import whole_file

Table = list[list[str]]  # The first row is the headings.

_TEMPLATES = Environment(
    loader=PackageLoader("rwx_lightning.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def counted(heading: str, counts: Mapping[str, int]) -> Table:
    """A table with a name and its count in each row."""
    return [[heading, ""], *([name, f"{count:,}"] for name, count in counts.items())]


def write_page(path: Path, template: str, **values: Any) -> None:
    with whole_file(path) as draft:
        if template != "curves":  # Every other page may hold session text, so only its owner may read it.
            draft.touch(0o600)
        page = _TEMPLATES.get_template(f"{template}.html").stream(**values)
        page.dump(str(draft), "utf-8")
