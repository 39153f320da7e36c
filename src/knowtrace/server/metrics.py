"""Prometheus metrics. With several workers, each scrape gives the sum over them."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from knowtrace.server.appending import Receipt

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
BINS = 10
SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"knowtrace_{name}", meaning, labels, registry=registry)

        self.requests = Histogram(
            "knowtrace_request_seconds",
            "Latency.",
            ("method", "route", "status"),
            buckets=SECONDS,
            registry=registry,
        )
        self.errors = counter("errors", "Requests that got a 4xx or 5xx.", "status")
        self.events = counter("events", "Events stored.")
        self.duplicates = counter("duplicate_events", "Events that were sent again.")
        self.predictions = counter("predictions", "Predictions served.")
        self.unlogged = counter("unlogged_predictions", "Predictions that the database could not record.")
        self._scored = counter("scored", "Predictions that have met their answer.", "model", "bin")
        self._predicted = counter("scored_p", "The sum of their probabilities.", "model", "bin")
        self._right = counter("scored_right", "The right answers among them.", "model", "bin")
        self._loss = counter("scored_loss", "The sum of their log losses.", "model")

    def record(self, receipt: Receipt) -> None:
        self.events.inc(len(receipt.stored))
        if receipt.duplicates:
            self.duplicates.inc(receipt.duplicates)
        for row in receipt.stored:
            if row.p is not None:
                labels = row.model, f"{int(row.p * BINS) / BINS:.1f}"
                self._scored.labels(*labels).inc()
                self._predicted.labels(*labels).inc(row.p)
                self._right.labels(*labels).inc(row.correct)
                self._loss.labels(row.model).inc(-math.log(row.p if row.correct else 1 - row.p))

    def collect(self) -> Iterator[Metric]:
        """The counters, and each model's log loss and calibration error from them."""
        registry = self._registry
        if SHARED_FOLDER in os.environ:
            MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
        sums: dict[str, dict[str, dict[str, float]]] = defaultdict(
            lambda: defaultdict(lambda: defaultdict(float))
        )
        for family in registry.collect():
            yield family
            for sample in family.samples:
                if sample.name.startswith("knowtrace_scored") and sample.name.endswith("_total"):
                    name = family.name.removeprefix("knowtrace_")
                    sums[sample.labels["model"]][name][sample.labels.get("bin", "")] = sample.value
        loss = GaugeMetricFamily("knowtrace_log_loss", "Of all scored predictions.", labels=["model"])
        ece = GaugeMetricFamily("knowtrace_ece", "Their expected calibration error.", labels=["model"])
        for model, by_name in sums.items():
            if count := sum(by_name["scored"].values()):
                gaps = (abs(p - by_name["scored_right"][place]) for place, p in by_name["scored_p"].items())
                loss.add_metric([model], by_name["scored_loss"][""] / count)
                ece.add_metric([model], sum(gaps) / count)
        yield from (loss, ece)

    def text(self) -> bytes:
        return generate_latest(self)
