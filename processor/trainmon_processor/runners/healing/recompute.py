"""Replays a range of hosts and time, and puts the result in place of what is stored.

It computes, then deletes, then writes, so nothing goes until its replacement is on disk.
"""

import re
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile

import msgspec

from trainmon_agent.errors import TrainmonError
from trainmon_agent.kafka.topics import MILLISECOND, TopicLog
from trainmon_agent.times import SECOND
from trainmon_agent.wire.lineprotocol import Point
from trainmon_processor.config import Config
from trainmon_processor.history import deleting
from trainmon_processor.history.downsampling import update_history
from trainmon_processor.model.assignments import Assignments, HostKey, Span, TaskKey, list_hosts
from trainmon_processor.model.finding import MEASUREMENT, Finding
from trainmon_processor.model.retention import HOUR
from trainmon_processor.query.extents import first_retained_hour, host_extents, tasks_with_rollups
from trainmon_processor.query.findings import read_findings
from trainmon_processor.query.tiers import ceiling, floor
from trainmon_processor.rollup.series_index import LONGEST_PAIR
from trainmon_processor.runners.healing.findings import reconcile
from trainmon_processor.runners.progress import Progress
from trainmon_processor.runners.replay import Replay
from trainmon_processor.runners.worker.intake import Intake
from trainmon_processor.stores.base import Store, in_batches

_POINTS_PER_WRITE = 5000
_TIMESTAMPS = re.compile(rb" ([0-9]{1,19})[ \t\r]*$", re.MULTILINE)


class Recomputation(ExitStack):
    """Call `begin`, `read` and `replace` in turn. They raise TrainmonError if it cannot be done."""

    def __init__(self, config: Config, store: Store, topic: TopicLog, progress: Progress):
        super().__init__()
        self._config, self._store, self._topic, self._progress = config, store, topic, progress
        self._window = config.window.nanoseconds
        # These files have no names, so a worker that is killed leaves nothing behind.
        self._samples, self._rollups = (self.enter_context(TemporaryFile()) for _ in range(2))  # noqa: SIM115
        self.has_changed_store = False

    def begin(self, start: int, end: int, now: int) -> Span:
        """Choose the part of this span that Kafka's and InfluxDB's retention allow."""
        if cut := self._topic.cut_at(floor(max(0, start - LONGEST_PAIR), self._window)):
            start = max(start, cut + LONGEST_PAIR + 2 * self._window + SECOND)
        kept_from = first_retained_hour(self._store, now) if self._config.influxdb.url else 0
        self.span = ceiling(max(start, kept_from), self._window), end
        return self.span

    def read(self, hosts: Collection[HostKey], lead_in: int) -> dict[HostKey, int]:
        """Copy the lines that a worker takes of these hosts, or of all, from `lead_in` before the
        span. Returns the hosts found, each with the time of its last sample."""
        (start, end), intake = self.span, Intake(self._config.limits)
        needed, since = (floor(max(0, start - x), self._window) for x in (LONGEST_PAIR, lead_in))
        firsts, lasts = dict[HostKey, int](), dict[HostKey, int]()
        # It reads to the log's end, since a spooled sample is as late as its node's outage.
        for number, record in enumerate(self._topic.records(start - lead_in), 1):
            self._progress("reading Kafka, record", number, None)
            # Most records are later than the span, and this is far quicker than parsing them.
            if not any(since <= int(stamp) < end for stamp in _TIMESTAMPS.findall(record)):
                continue
            ticks, refusals = intake.read(record, time.time_ns())
            if ticks := [tick for tick in ticks if not hosts or tick.host in hosts]:
                refused, lines = {refusal.text for refusal in refusals}, record.split(b"\n")
                self._samples.writelines(line + b"\n" for line in lines if line not in refused)
            for tick in ticks:
                firsts[tick.host] = min(tick.earliest, firsts.get(tick.host, end))
                lasts[tick.host] = max(tick.time, lasts.get(tick.host, 0))
        self._samples.flush()
        # Another pipeline's cluster in the same store is left alone.
        self.tags = {"cluster": sorted({host.cluster for host in hosts or lasts})}
        lacking = [
            host
            for host, stored in host_extents(self._store, self.tags, (needed, end)).items()
            if host in (hosts or [host]) and stored.first + MILLISECOND < firsts.get(host, end)
        ]
        if lacking or self._topic.cut_at(needed):
            raise TrainmonError(
                f"the store has rollups of {list_hosts(lacking or lasts)} whose samples are not in "
                f"{self._config.kafka.samples_topic}, and they would be lost"
            )
        return {host: last for host, last in lasts.items() if last >= needed}

    def replace(
        self,
        assignments: Assignments,
        hosts: Collection[HostKey],
        tasks: Collection[TaskKey],
        judged: Collection[str] | None,
        deleted: Collection[str],
        entries: Sequence[Point] = (),
    ) -> int:
        """Replay the samples, and write these hosts' and tasks' points. Returns how many.

        The tasks named in `deleted` lose their old points first. Those in `judged` get new
        findings, as do all if that is None.
        """
        store, span, tags = self._store, self.span, self.tags
        stored = read_findings(store, tags, span[0] - HOUR)
        new, written, count = self._compute(assignments, {*hosts, *tasks}, stored)
        findings, obsolete = reconcile(stored, new, span, judged, deleted, assignments)
        old_tasks = tasks_with_rollups(store, tags, deleted, span)
        if deleted:
            deleting.check_replaceable(store, tags, span)
        self._progress("deleting the old rollups", 0, None)
        with deleting.refusal_explained(is_needed=bool(old_tasks)):
            for some in in_batches(deleted):
                deleting.delete_history(store, {**tags, "task": some}, span)
                self.has_changed_store = True
                deleting.delete_rollups(store, {**tags, "task": some}, span)
        self.has_changed_store, size = True, self._rollups.tell()
        self._write([*entries, *(own.point() for own in findings)])
        self._rollups.seek(0)
        for line in self._rollups:
            self._write(msgspec.json.decode(line, type=list[Point]))
            self._progress("storing", self._rollups.tell(), size)
        with deleting.refusal_explained(is_needed=True):
            deleting.delete_findings(store, obsolete)
        update_history(store, *span, rewritten=written | old_tasks)
        return count + len(findings)

    def _compute(
        self, assignments: Assignments, wanted: Collection[object], stored: Sequence[Finding]
    ) -> tuple[list[Finding], set[TaskKey], int]:
        """Keep the points on disk. Returns the findings, the points' tasks, and their number."""
        (start, end), path = self.span, Path(f"/proc/self/fd/{self._samples.fileno()}")
        run = Replay([path], assignments, self._window, "ns", self._config.findings, self._progress)
        new, tasks, count = list[Finding](), set[TaskKey](), 0
        for batch in run.rollups([old for old in stored if old.time < start], warn=False):
            findings, rollups = batch.split([MEASUREMENT])
            new += (Finding.from_point(own) for own in findings if start <= own.time < end)
            points = [own for own in rollups if start <= own.time < end and _key(own) in wanted]
            tasks |= {TaskKey.from_tags(own.tags) for own in points if "task" in own.tags}
            count += len(points)
            for first in range(0, len(points), _POINTS_PER_WRITE):
                some = points[first : first + _POINTS_PER_WRITE]
                self._rollups.write(msgspec.json.encode(some) + b"\n")
        return new, tasks, count

    def _write(self, points: Sequence[Point]) -> None:
        if points and (rejected := self._store.write(points)):
            raise TrainmonError(f"the store refused points: {rejected[0].reason}")


def _key(point: Point) -> HostKey | TaskKey:
    return (TaskKey if point.measurement == "task" else HostKey).from_tags(point.tags)
