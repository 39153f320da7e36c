"""Charts of data frames, in colours that colour-blind readers can tell apart.

Each function names columns and gives an Altair chart, which shows in a notebook and can be layered, faceted
or joined. `titles` renames columns on axes, and `percent` lists the columns that hold shares.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict, Unpack

import altair as alt
import polars as pl
import polars.selectors as cs
import vl_convert

from knowtrace.data.writing import checked_suffix, replacing
from knowtrace.errors import InputError

Chart = Any  # Altair has a class for each way of combining charts

# Okabe and Ito's palette, and a ramp from orange to blue.
PALETTE = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
BLUE, ORANGE, GREY = PALETTE[0], PALETTE[1], "#767676"
RAMP = ["#E0701A", "#F6B877", "#F3EFE8", "#9CC7E4", "#3F8FC7"]
THEME = {
    "font": "Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "axis": {"gridColor": "#E8E8E8", "labelFontSize": 11, "titleFontSize": 12, "titleFontWeight": "normal"},
    "legend": {"orient": "top", "labelFontSize": 11, "titleFontWeight": "normal", "symbolOpacity": 1},
    "title": {"anchor": "start", "fontSize": 14},
}
IMAGE_SUFFIXES = (".svg", ".png")
VEGA_LITE = ".".join(alt.SCHEMA_VERSION.removeprefix("v").split(".")[:2])
WHOLE_NUMBERS = {"tickMinStep": 1, "format": ",d", "labelExpr": "datum.value % 1 ? '' : datum.label"}
WIDTH, HEIGHT, ROW_HEIGHT = 420, 260, 22


class Style(TypedDict, total=False):
    title: str
    titles: Mapping[str, str]
    percent: Collection[str]
    domains: Mapping[str, Sequence[float]]  # the range of a column's axis or colours


class Canvas:
    """A frame, and the encodings of its columns. Labels keep the order in which they first appear."""

    def __init__(self, frame: pl.DataFrame, style: Style) -> None:
        self.frame, self.style = frame, style
        # Plain values, since Altair refuses frames of over 5,000 rows.
        self.base: Chart = alt.Chart({"values": records(frame)})

    def field(self, column: str) -> dict[str, Any]:
        if column not in self.frame.columns:
            raise InputError(f"There is no column {column!r} to plot. There are {self.frame.columns}.")
        dtype = self.frame.schema[column]
        kind = "quantitative" if dtype.is_numeric() else "temporal" if dtype.is_temporal() else "nominal"
        title = self.style.get("titles", {}).get(column, column)
        return {"field": re.sub(r"""([.\[\]\\'"])""", r"\\\1", column), "type": kind, "title": title}

    def number_format(self, column: str) -> dict[str, str]:
        return {"format": ".0%"} if column in self.style.get("percent", ()) else {}

    def axis(self, column: str, zero: bool = False) -> dict[str, Any]:
        field = self.field(column)
        if field["type"] == "nominal":
            return field | {"sort": None, "axis": {"labelLimit": 200}}
        if field["type"] == "temporal":
            return field | {"scale": {"type": "utc"}, "axis": {"tickCount": 5}}
        domain = self.style.get("domains", {}).get(column)
        whole = WHOLE_NUMBERS if self.frame.schema[column].is_integer() else {}
        scale = (
            {"domain": list(domain), "clamp": True}
            if domain
            else {"zero": zero, "padding": 0 if zero else 8, "nice": zero}
        )
        return field | {"scale": scale, "axis": {"tickCount": 5, **whole, **self.number_format(column)}}

    def colour(self, column: str | None) -> dict[str, Any]:
        if column is None:
            return {"value": BLUE}
        return self.field(column) | {"type": "nominal", "sort": None, "scale": {"range": PALETTE}}

    def tooltip(self) -> list[dict[str, Any]]:
        return [
            self.field(column) | ({"format": ".4~f"} if dtype.is_float() else {}) | self.number_format(column)
            for column, dtype in self.frame.schema.items()
        ]

    def finish(self, *layers: Chart, width: Any = WIDTH, height: Any = HEIGHT) -> Chart:
        title = {"title": self.style["title"]} if "title" in self.style else {}
        return alt.layer(*layers).properties(width=width, height=height, **title)


def encoded(chart: Chart, **channels: Any) -> Chart:
    """As `chart.encode`, which would search the whole schema for each channel given as a dictionary."""

    def typed(name: str, channel: Any) -> Any:
        if isinstance(channel, list):
            return [typed(name, each) for each in channel]
        kind = "Value" if "value" in channel else "Datum" if "datum" in channel else ""
        return getattr(alt, name[0].upper() + name[1:] + kind)(**channel)

    return chart.encode(**{name: typed(name, channel) for name, channel in channels.items()})


def lines(
    frame: pl.DataFrame,
    x: str,
    y: str,
    *,
    colour: str | None = None,
    interval: tuple[str, str] | None = None,
    points: bool = True,
    diagonal: bool = False,
    **style: Unpack[Style],
) -> Chart:
    """A line for each value of `colour`, in a band between the two `interval` columns."""
    canvas = Canvas(frame, style)
    base = encoded(canvas.base, x=canvas.axis(x), color=canvas.colour(colour))
    layers = [encoded(base.mark_line(point=points), y=canvas.axis(y), tooltip=canvas.tooltip())]
    if interval:
        low, high = (canvas.field(end)["field"] for end in interval)
        layers.insert(
            0, encoded(base.mark_area(opacity=0.15), y=canvas.axis(y) | {"field": low}, y2={"field": high})
        )
    if diagonal:
        ends = alt.Chart({"values": [{x: end, y: end} for end in (0, 1)]})
        layers.insert(
            0,
            encoded(
                ends.mark_line(color=GREY, strokeDash=[4, 4], strokeWidth=1),
                x=canvas.axis(x),
                y=canvas.axis(y),
            ),
        )
    return canvas.finish(*layers)


def dots(
    frame: pl.DataFrame,
    value: str,
    label: str,
    *,
    colour: str | None = None,
    interval: tuple[str, str] | None = None,
    reference: float | None = None,
    **style: Unpack[Style],
) -> Chart:
    """A row per label: a dot for each `colour`, a whisker over `interval`, and a line at `reference`."""
    chart = _rows(Canvas(frame, style), value, label, colour, interval, as_bars=False)
    if reference is None:
        return chart
    line = alt.Chart({"values": [{}]}).mark_rule(color=GREY, strokeDash=[4, 4])
    return chart + encoded(line, x={"datum": reference, "type": "quantitative"})


def bars(
    frame: pl.DataFrame,
    value: str,
    label: str,
    *,
    colour: str | None = None,
    interval: tuple[str, str] | None = None,
    **style: Unpack[Style],
) -> Chart:
    """As `dots`, with bars from zero."""
    return _rows(Canvas(frame, style), value, label, colour, interval, as_bars=True)


def _rows(
    canvas: Canvas,
    value: str,
    label: str,
    colour: str | None,
    interval: tuple[str, str] | None,
    as_bars: bool,
) -> Chart:
    x, shared = canvas.axis(value, zero=as_bars), colour not in (None, label)
    y = canvas.field(label) | {"type": "nominal", "sort": None, "title": None}
    y["axis"] = {"labelLimit": 200, "grid": shared, "tickBand": "extent", "ticks": False, "labelPadding": 6}
    y["scale"] = {"type": "band", "padding": 0 if shared else 0.2}
    base, rows = encoded(canvas.base, y=y), canvas.frame[label].n_unique()
    if colour and shared:
        places = {"type": "band", "paddingOuter": 0.3} if as_bars else {"type": "point", "padding": 0.8}
        base = encoded(
            base, yOffset=canvas.field(colour) | {"type": "nominal", "sort": None, "scale": places}
        )
        rows = max(rows, round(0.7 * rows * canvas.frame[colour].n_unique()))
    marks = base.mark_bar() if as_bars else base.mark_circle(size=80, opacity=1)
    layers = [encoded(marks, x=x, color=canvas.colour(colour), tooltip=canvas.tooltip())]
    if interval:
        low, high = (canvas.field(end)["field"] for end in interval)
        whiskers = encoded(base.mark_rule(strokeWidth=1.5), x=x | {"field": low}, x2={"field": high})
        layers.append(whiskers if as_bars else encoded(whiskers, color=canvas.colour(colour)))
    return canvas.finish(*layers, height=ROW_HEIGHT * max(rows, 2))


def heat_map(
    frame: pl.DataFrame, x: str, y: str, value: str, *, size: str | None = None, **style: Unpack[Style]
) -> Chart:
    """A cell for each row, from orange for low to blue for high. A `size` from 0 to 1 shrinks it."""
    canvas = Canvas(frame, style)
    domain = style.get("domains", {}).get(value)
    scale = {"range": RAMP, "interpolate": "rgb", **({"domain": list(domain)} if domain else {})}
    x_axis, y_axis = (
        canvas.field(column)
        | {"type": "ordinal", "axis": {"labelOverlap": True, "labelLimit": 200}}
        | ({} if frame.schema[column].is_numeric() else {"sort": None})
        for column in (x, y)
    )
    columns, rows = (max(frame[column].n_unique(), 1) for column in (x, y))
    side = min(ROW_HEIGHT, 2400 / max(columns, rows))
    cells = canvas.base.mark_rect()
    if size:
        # Vega-Lite would merge this scale into the legend of colours if both had the same `domain`.
        area = {"domainMin": 0, "domainMax": 1, "range": [0, (0.95 * side) ** 2]}
        cells = canvas.base.mark_square(opacity=1, stroke="#BBBBBB", strokeWidth=0.5)
        cells = encoded(cells, size=canvas.field(size) | {"scale": area, "legend": None})
    colour = canvas.field(value) | {"scale": scale, "legend": canvas.number_format(value)}
    cells = encoded(cells, x=x_axis, y=y_axis, color=colour, tooltip=canvas.tooltip())
    return canvas.finish(cells, width=side * columns, height=side * rows)


def scatter(
    frame: pl.DataFrame, x: str, y: str, *, colour: str | None = None, **style: Unpack[Style]
) -> Chart:
    """A point for each row. `colour` also sets the shape."""
    canvas = Canvas(frame, style)
    marks = encoded(
        canvas.base.mark_point(filled=True, size=45, opacity=0.7),
        x=canvas.axis(x),
        y=canvas.axis(y),
        color=canvas.colour(colour),
        tooltip=canvas.tooltip(),
    )
    if colour:
        marks = encoded(marks, shape=canvas.field(colour) | {"type": "nominal", "sort": None})
    return canvas.finish(marks)


def records(frame: pl.DataFrame) -> list[dict[str, Any]]:
    """Rows as JSON values: NaN is null, and a time is text."""
    times = cs.datetime().dt.strftime("%Y-%m-%dT%H:%M:%S%.3fZ")
    rows: list[dict[str, Any]] = json.loads(frame.with_columns(times).write_json())
    return rows


def specification(chart: Chart) -> dict[str, Any]:
    """The chart as Vega-Lite, with the theme."""
    spec: dict[str, Any] = chart.to_dict(validate=False)
    return spec | {"config": THEME | spec.get("config", {}) | {"view": THEME["view"]}}


def save(chart: Chart, path: str | PathLike[str]) -> None:
    """Writes SVG or PNG, as the name ends. It needs no browser and no network."""
    spec = specification(chart)
    if checked_suffix(Path(path), IMAGE_SUFFIXES) == ".svg":
        image = vl_convert.vegalite_to_svg(spec, vl_version=VEGA_LITE).encode()
    else:
        image = vl_convert.vegalite_to_png(spec, vl_version=VEGA_LITE, scale=2)
    with replacing(Path(path)) as file:
        file.write(image)
