"""A worker's /metrics."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from trainmon_agent.times import SECOND
from trainmon_processor.model import simulated
from trainmon_processor.model.assignments import HostKey
from trainmon_processor.model.catalogue import AGENT_METRICS
from trainmon_processor.model.pipeline_metrics import FEED_AGE, WORKER_COUNTS, WORKER_GAUGES
from trainmon_processor.runners.worker.self_report import SelfReport


class WorkerMetrics(Collector):
    """A Prometheus collector for the worker's report of itself."""

    def __init__(self, report: SelfReport) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        report, now = self._report, time.time_ns()
        figures, agents = report.figures_at(now), report.agents
        title = "Time since the worker last brought these figures up to date"
        yield _gauge("worker_report_age_seconds", title, (), {(): (now - report.updated) / SECOND})
        for metric in WORKER_GAUGES:
            if metric.name in figures:
                yield _gauge(f"worker_{metric.name}", metric.title, (), {(): figures[metric.name]})
        for metric in WORKER_COUNTS:
            count = figures.get(name := metric.name.removesuffix("_delta"), 0)
            yield CounterMetricFamily(f"trainmon_worker_{name}", metric.title, count)
        ages = {(feed.cluster, feed.feed): age for feed, age in report.feed_ages(now).items()}
        yield _gauge("feed_age_seconds", FEED_AGE.title, ("cluster", "feed"), ages)
        versions = Counter((own["version"],) for own in agents.values() if "version" in own)
        yield _gauge("worker_agents", "Hosts by their agent's version", ("version",), versions)
        # Only a host that stands out has series of its own.
        title = "Time since a silent host was heard"
        yield _gauge("host_silent_seconds", title, HostKey._fields, report.silences)
        for metric in (own for own in AGENT_METRICS if own.type is int):
            name, usual = metric.name, int(metric.name == "agents")
            unusual = {h: own[name] for h, own in agents.items() if own.get(name, usual) != usual}
            yield _gauge(f"host_{name}", metric.title, HostKey._fields, unusual)


def _gauge(name: str, title: str, labels: Sequence[str], values: Mapping[Any, Any]) -> Metric:
    family = GaugeMetricFamily(f"trainmon_{name}", title, labels=labels)
    for key, value in values.items():
        # A simulator that stops must page nobody.
        if ("cluster", simulated.CLUSTER) not in zip(labels, key, strict=True):
            family.add_metric(key, float(value))
    return family
