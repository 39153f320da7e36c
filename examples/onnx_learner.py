"""Follows learners with a file from `knowtrace export`. It needs onnxruntime and NumPy only.

    python onnx_learner.py MODEL.onnx LOG.csv

prints each row's chance of a right answer, from that learner's earlier rows. The columns are `learner`,
`question`, `concepts` (joined by ~~), `correct` (1, 0 or empty), and any of `time`, `bundle` and the extras.
`knowtrace datasets convert LOG --out LOG.csv` writes any log that way.
"""

import copy
import csv
import json
import math
import sys
from bisect import bisect_left
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import onnxruntime

COLD, PADDING = 0, -1


class Item(NamedTuple):
    """A question as it is put. A known question needs no concepts, and `time` is in seconds."""

    question: str | None = None
    concepts: tuple[str, ...] = ()
    time: float | None = None
    extras: dict | None = None


class Model:
    """One file. Any number of learners and threads can share it."""

    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # a step is too small to share out
        self.session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        self.about = about = json.loads(self.session.get_modelmeta().custom_metadata_map["knowtrace"])
        self.questions, self.concepts = (
            {name: number for number, name in enumerate(about[kind], 1)} for kind in ("questions", "concepts")
        )
        self.per = {name: part["per"] for name, part in about["state"].items()}
        self.start = {
            name: np.full(part["shape"], part["fill"], part["dtype"]) for name, part in about["state"].items()
        }

    def names(self, item):
        """An item's question and concepts as the model takes them. None stands for no name."""
        concepts = sorted(set(item.concepts))
        if self.about["questions_are_concepts"]:
            concepts = [item.question] if item.question else concepts
        elif not concepts and item.question in self.questions:
            usual = self.about["usual_concepts"][self.questions[item.question] - 1]
            concepts = [self.about["concepts"][number - 1] for number in usual]
        return item.question if self.questions else None, concepts or [None]

    def extras(self, when, item):
        """The rows of an item's extras that are known "before" or "after" its answer."""
        return [extra_row(extra, (item.extras or {}).get(extra["name"])) for extra in self.about[when]]


def extra_row(extra, value):
    if value is None or value == "":
        return 0
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if extra["edges"] is None:
        return extra["first"] + extra["labels"].index(text) if text in extra["labels"] else 0
    number = float({"true": 1, "false": 0}.get(text.lower(), text))
    return 0 if math.isnan(number) else extra["first"] + bisect_left(extra["edges"], number)


class Learner:
    """`state` has a fixed size. `records` grows with the questions and concepts that are answered."""

    def __init__(self, model):
        self.model, self.answers = model, 0
        self.state = {name: value for name, value in model.start.items() if not model.per[name]}
        self.records = {}  # by a tensor's name and a question's or concept's

    def predict(self, items):
        """The chance of a right answer to each item, if it came next."""
        return self._run(items)[0].tolist()

    def mastery(self, concepts=None, time=None):
        """By name, for the concepts given or all that the model knows."""
        concepts = list(self.model.concepts if concepts is None else concepts)
        mastery = self._run([Item(None, (name,), time) for name in concepts])[1]
        return dict(zip(concepts, mastery.tolist(), strict=True))

    def observe(self, item, correct):
        """Takes in an answer. Answers come in the order of time."""
        question, concepts = self.model.names(item)
        for (name, per), value in zip(self.model.per.items(), self._run([item], correct)[2:], strict=True):
            if per:
                keys = [question] if per == "question" else concepts
                self.records |= {(name, key): row for key, row in zip(keys, value[0], strict=True) if key}
            else:
                self.state[name] = value
        self.answers += 1

    def fork(self):
        """A copy that goes on by itself."""
        twin = copy.copy(self)
        twin.state, twin.records = dict(self.state), dict(self.records)
        return twin

    def _run(self, items, correct=False):
        model = self.model
        if model.about["timed"] and any(item.time is None for item in items):
            raise ValueError("This model was trained with times. Give each item its time.")
        questions, concepts = zip(*map(model.names, items), strict=True)
        width = max(map(len, concepts))
        numbers = np.full((len(items), width), PADDING, np.int64)
        for row, names in zip(numbers, concepts, strict=True):
            row[: len(names)] = [model.concepts.get(name, COLD) for name in names]
        feed = {
            "question": np.array([model.questions.get(name, COLD) for name in questions], np.int64),
            "concepts": numbers,
            "time": np.array([item.time or 0 for item in items], np.float64),
            "before": np.array([model.extras("before", item) for item in items], np.int64),
            "correct": np.array([bool(correct)], np.int64),
            "after": np.array(model.extras("after", items[0]), np.int64),
        }
        keys = {
            "question": [[name] for name in questions],
            "concept": [names + [None] * (width - len(names)) for names in concepts],
        }
        for name, per in model.per.items():
            if per:
                blank = model.start[name][0, 0]
                held = [[self.records.get((name, key), blank) for key in own] for own in keys[per]]
            feed[f"state.{name}"] = np.array(held) if per else self.state[name]
        return model.session.run(None, feed)


def seconds(text):
    """From a number of seconds or an ISO 8601 time, which is in UTC unless it says otherwise."""
    try:
        return float(text)
    except ValueError:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def replay(model, rows):
    """Each row's chance. Answers submitted together are all predicted from before the first of them."""
    learners, moments, bundles = {}, {}, {}
    for row in rows:
        who, time = row["learner"], seconds(row["time"]) if row.get("time") else None
        concepts = tuple(filter(None, row.get("concepts", "").split("~~")))
        item = Item(row.get("question") or None, concepts, time, row)
        learner = learners[who] = learners.get(who) or Learner(model)
        views = [learner]
        if model.about["tied_times_are_bundles"] and time is not None:
            if who not in moments or moments[who][0] != time:
                moments[who] = time, learner.fork()
            views.append(moments[who][1])
        if row.get("bundle"):
            views.append(bundles.setdefault((who, row["bundle"]), learner.fork()))
        yield min(views, key=lambda view: view.answers).predict([item])[0]
        if row["correct"]:
            learner.observe(item, int(row["correct"]))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with open(sys.argv[2], encoding="utf-8-sig", newline="") as file:  # noqa: PTH123
        rows = csv.DictReader(file)
        if not {"learner", "correct"} <= set(rows.fieldnames or ()):
            sys.exit(__doc__)
        for chance in replay(Model(sys.argv[1]), rows):
            print(chance)
