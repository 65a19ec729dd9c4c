"""What a worker knows of its own health and its hosts', for the store and for /metrics."""

import os
import time
from collections.abc import Mapping

from trainmon_agent.times import SECOND
from trainmon_agent.wire.lineprotocol import Point, Value
from trainmon_processor.config import Config
from trainmon_processor.model.assignments import HostKey
from trainmon_processor.model.catalogue import NODE_AGENT
from trainmon_processor.model.pipeline_metrics import FEED, WORKER, WORKER_COUNTS
from trainmon_processor.rollup.tables import Rollups
from trainmon_processor.schedulers.topic import Key


class SelfReport:
    """Each mapping is replaced and never changed, so that another thread can read it."""

    def __init__(self, config: Config) -> None:
        self._config, self._stored_until, self.updated = config, 0, time.time_ns()
        self._figures: Mapping[str, int] = {}  # its gauges, and its counts since it started
        self._reported: Mapping[str, int] = {}
        self._feeds: Mapping[Key, int] = {}  # each with the time up to which it is complete
        self.silences: Mapping[HostKey, float] = {}  # seconds, of the hosts that count as silent
        self.agents: Mapping[HostKey, Mapping[str, Value]] = {}  # the newest of `node_agent`

    def note_stored(self, rollups: Rollups) -> None:
        for table in rollups.tables("node", NODE_AGENT, "task"):
            ends = table.times + self._config.window.nanoseconds
            is_past = ends <= time.time_ns()  # A clock that is ahead must not hide a delay.
            self._stored_until = int(ends.max(where=is_past, initial=self._stored_until))
            if table.measurement == NODE_AGENT:
                newest = {HostKey.from_tags(own.tags): own.fields for own in table.points()}
                self.agents = {**self.agents, **newest}

    def update(
        self, figures: Mapping[str, int], feeds: Mapping[Key, int], quiet: Mapping[HostKey, float]
    ) -> None:
        """`quiet` has the seconds since each of the worker's hosts was heard."""
        self._feeds, self.updated, limit = feeds, time.time_ns(), self._config.silent_after
        self.agents = {host: own for host, own in self.agents.items() if host in quiet}
        self.silences = {host: seconds for host, seconds in quiet.items() if seconds > limit}
        self._figures = {**figures, "hosts": len(quiet), "silent_hosts": len(self.silences)}

    def figures_at(self, now: int) -> dict[str, float]:
        """Ages are worked out when asked for, so that they grow while a worker is stuck."""
        age = {"freshness_seconds": (now - self._stored_until) / SECOND}
        return {**self._figures, **(age if self._stored_until else {})}

    def feed_ages(self, now: int) -> dict[Key, float]:
        return {feed: max(0.0, (now - until) / SECOND) for feed, until in self._feeds.items()}

    def points(self, leaving: bool) -> list[Point]:
        """Its gauges, unless it is `leaving`, and its counts since the previous call."""
        gauges, counts = self.figures_at(now := self.updated), {}
        for name in (metric.name.removesuffix("_delta") for metric in WORKER_COUNTS):
            counts[f"{name}_delta"] = gauges.pop(name, 0) - self._reported.get(name, 0)
        self._reported, worker = self._figures, {"worker": f"{os.uname().nodename}:{os.getpid()}"}
        ages = self.feed_ages(now).items()
        points = [Point(FEED, feed.tags(), {"age_seconds": age}, now) for feed, age in ages]
        return [Point(WORKER, worker, counts if leaving else {**gauges, **counts}, now), *points]
