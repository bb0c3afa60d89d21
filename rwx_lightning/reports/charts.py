"""Charts, as inline SVG."""

import io
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from markupsafe import Markup

from rwx_lightning.reports.estimates import Estimate

Points = Sequence[tuple[float, float]]

_CROWDED_POINTS = 40  # A line with this many points or more is drawn without a dot on each.
_LABEL_WIDTH = 32  # In characters. A longer label takes several lines, since it would squeeze the bars.
_TITLE_WIDTH = 44
_BAR_COLOUR = "#7fb2dc"  # Light enough for a whisker to show on it.

# Labels stay text in the SVG, so that they can be selected, and a `$` in one is never read as a formula.
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "rwx",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "legend.frameon": False,
}


class Chart:
    """A picture for a page. Draw inside `with chart.axes(...)`, then give the chart to a template."""

    def __init__(self) -> None:
        self._svg = ""

    @contextmanager
    def axes(self, title: str, size: tuple[float, float] = (4.6, 3.0)) -> Iterator[Any]:
        import matplotlib  # Imported late, since it takes half a second to load.
        from matplotlib.backends.backend_svg import FigureCanvasSVG
        from matplotlib.figure import Figure

        file = io.StringIO()
        with matplotlib.rc_context(_STYLE):
            figure = Figure(size, dpi=72)  # As in SVG.
            FigureCanvasSVG(figure)
            axes = figure.subplots()
            heading = axes.set_title(title)
            yield axes
            # Laid out once. With `bbox_inches="tight"` and a title that is free to move, it would be three times.
            box = figure.get_tightbbox().padded(0.1)
            axes.set_title(title, y=heading.get_position()[1])
            figure.savefig(file, format="svg", bbox_inches=box, metadata={"Date": None})
        document = file.getvalue()
        self._svg = document[document.index("<svg") :]  # The XML prologue has no place inside a page.

    def __html__(self) -> Markup:
        return Markup(self._svg)


def line_chart(title: str, lines: Mapping[str, Points], x_label: str) -> Chart:
    chart = Chart()
    with chart.axes(title) as axes:
        drawn = []
        for points in lines.values():
            x_values, y_values = zip(*points, strict=True)
            marker = "." if len(points) < _CROWDED_POINTS else ""
            drawn += axes.plot(x_values, y_values, marker=marker)
        axes.set_xlabel(x_label)
        axes.grid(alpha=0.25)
        axes.locator_params(axis="x", integer=x_label == "step", nbins=6)
        if len(lines) > 1:
            axes.legend(drawn, list(lines), fontsize=8)
    return chart


def bar_chart(title: str, values: Mapping[str, float], form: str, intervals: Sequence[Sequence[float]] = ()) -> Chart:
    """Horizontal bars, each labelled with its value in the format `form`. An interval is a low and a high end."""
    whiskers = None
    if intervals:
        pairs = list(zip(values.values(), intervals, strict=True))
        below = [max(0, value - low) for value, (low, _) in pairs]
        above = [max(0, high - value) for value, (_, high) in pairs]
        whiskers = [below, above]
    chart = Chart()
    if not values:  # It stays blank.
        return chart
    labels = [textwrap.fill(name, _LABEL_WIDTH, max_lines=3, placeholder="...") for name in values]
    bar_height = 0.3 + 0.12 * max(label.count("\n") for label in labels)
    with chart.axes(textwrap.fill(title, _TITLE_WIDTH), size=(3.6, 0.6 + bar_height * len(values))) as axes:
        rows = range(len(values))
        axes.barh(rows, list(values.values()), xerr=whiskers, tick_label=labels, color=_BAR_COLOUR)
        axes.axvline(0, color="black", linewidth=0.8)
        # The values get a column of their own. At the end of a whisker, one would pass for the interval's end.
        column = axes.secondary_yaxis("right")
        column.set_ticks(rows, [form.format(value) for value in values.values()])
        column.tick_params(length=0)
        column.spines["right"].set_visible(False)
        axes.invert_yaxis()
    return chart


def estimates_chart(title: str, estimates: Mapping[str, Estimate], scale: float = 100) -> Chart:
    """A bar for each estimate that has a value. The default `scale` turns shares into percentages."""
    values = {}
    intervals = []
    for name, estimate in estimates.items():
        value = estimate["value"]
        if value is None:
            continue
        low, high = estimate["interval"] or (value, value)
        values[name] = scale * value
        intervals.append((scale * low, scale * high))
    return bar_chart(title, values, "{:.2f}", intervals)
