"""A report's charts. The page draws the same specifications as Python does."""

from __future__ import annotations

import polars as pl

from knowtrace.report import plots
from knowtrace.report.classroom import THIN
from knowtrace.report.plots import BLUE, GREY, ORANGE, Canvas, Chart

SHARE = (0, 1)
CROSS = "M-1,-.6L-.6,-1L0,-.4L.6,-1L1,-.6L.4,0L1,.6L.6,1L0,.4L-.6,1L-1,.6L-.4,0Z"
MARKS = {"right": ("circle", BLUE), "wrong": (CROSS, ORANGE), "now": ("diamond", "#222222")}
SMALL = {"width": 260, "height": 130}


def mastery_map(mastery: pl.DataFrame) -> Chart:
    evidence = pl.when(pl.col("attempts") < THIN).then(0.3).otherwise(1.0)
    cells = mastery.select("learner", "concept", "mastery", "attempts", evidence=evidence)
    return plots.heat_map(
        cells,
        "concept",
        "learner",
        "mastery",
        size="evidence",
        percent=["mastery"],
        domains={"mastery": SHARE},
    )


def course(history: pl.DataFrame, x: str) -> Chart:
    """One concept's `mastery` along `x`, marked with each `outcome`."""
    titles = {"attempt": "Tries", "time": "", "mastery": "Mastery"}
    canvas = Canvas(history, {"percent": ["mastery"], "domains": {"mastery": SHARE}, "titles": titles})
    along = canvas.axis(x)
    if x == "attempt":
        along |= {
            "axis": {"tickCount": 5, **plots.WHOLE_NUMBERS},
            "scale": {"zero": False, "nice": False, "padding": 8},
        }
    tooltip = [tip for tip in canvas.tooltip() if tip["field"] != "attempt"]
    base = plots.encoded(canvas.base, x=along, y=canvas.axis("mastery"))
    shapes, colours = map(list, zip(*MARKS.values(), strict=True))
    shape, colour = (
        canvas.field("outcome") | {"title": None, "scale": {"domain": list(MARKS), "range": looks}}
        for looks in (shapes, colours)
    )
    marks = plots.encoded(
        base.mark_point(filled=True, size=60, opacity=1), shape=shape, color=colour, tooltip=tooltip
    )
    return canvas.finish(base.mark_line(color=GREY, strokeWidth=1.2), marks, **SMALL)


def learning_curve(curve: pl.DataFrame, by_question: bool) -> Chart:
    titles = {"attempt": "Try" if by_question else "Questions met on it", "right": "Right"}
    style: plots.Style = {"percent": ["right", "low", "high"], "domains": {"right": SHARE}, "titles": titles}
    return plots.lines(curve, "attempt", "right", interval=("low", "high"), **style).properties(**SMALL)


def by_concept(chart: Chart) -> Chart:
    return chart.facet({"field": "concept", "type": "nominal", "title": None, "sort": None}, columns=3)


def questions(table: pl.DataFrame) -> Chart:
    kind = pl.when("suspect").then(pl.lit("suspect")).otherwise(pl.lit("ordinary"))
    points = table.drop_nulls("discrimination").sort("suspect")
    return plots.scatter(
        points.select("question", "learners", "difficulty", pl.col("discrimination").round(3), kind=kind),
        "difficulty",
        "discrimination",
        colour="kind",
        percent=["difficulty"],
        domains={"difficulty": SHARE},
        titles={
            "difficulty": "Difficulty: wrong at the first try",
            "discrimination": "Discrimination",
            "kind": "",
        },
    )


def calibration(bins: pl.DataFrame) -> Chart:
    return plots.lines(
        bins,
        "predicted",
        "right",
        interval=("low", "high"),
        diagonal=True,
        percent=["predicted", "right", "low", "high"],
        domains={"predicted": SHARE, "right": SHARE},
        titles={"predicted": "Predicted chance", "right": "Really right"},
    )


def roc(curves: pl.DataFrame) -> Chart:
    rates = {"false_positive": "Wrong answers called right", "true_positive": "Right answers called right"}
    return plots.lines(
        curves,
        "false_positive",
        "true_positive",
        colour="predictor",
        points=False,
        diagonal=True,
        percent=rates,
        domains=dict.fromkeys(rates, SHARE),
        titles=rates | {"predictor": ""},
    )


def accuracy(parts: pl.DataFrame) -> Chart:
    label = pl.when(by="history").then(pl.format("after {} answers", "part")).otherwise("part")
    parts = parts.with_columns(part=label)
    points = pl.concat(
        [
            parts.select("part", "answers", "auc", "low", "high", predictor=pl.lit("model")),
            parts.select("part", "answers", auc="baseline_auc", predictor=pl.lit("question average")),
        ],
        how="diagonal",
    )
    return plots.dots(
        points,
        "auc",
        "part",
        colour="predictor",
        interval=("low", "high"),
        titles={"auc": "AUC", "predictor": ""},
    )
