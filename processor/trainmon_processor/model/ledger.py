"""Stores assignments beside the rollups, so that a GPU counts as allocated even with no samples."""

from collections.abc import Iterable, Mapping

import msgspec

from trainmon_agent.times import LAST_INSTANT, SECOND
from trainmon_agent.wire.lineprotocol import Point, Value
from trainmon_processor.model.assignments import Assignment, Assignments, PodKey, Pods

MEASUREMENT = "assignment"
ENTRY = "entry"  # the last one written counts, so that a correction wins
AS_OF = "as_of_ns"  # the greatest counts, so that a lagging writer cannot move it back
# A heartbeat says that an open pod was still running at the point's time.
HEARTBEAT = "assignment_seen"
REFRESH = 60 * SECOND
REWRITE = 3600 * SECOND  # for open entries, since the store drops their heartbeats sooner


class Entry(msgspec.Struct, tag_field="format", tag="assignment/1"):
    """All the records of one pod. An entry with no records withdraws the pod."""

    records: tuple[Assignment, ...]
    window: int

    def is_open(self, now: int) -> bool:
        return any(record.end is None or record.end > now for record in self.records)


class Ledger:
    """Remembers which assignments are stored, and produces the points for those that change."""

    def __init__(self, window: int) -> None:
        self._window = window
        self._written: dict[PodKey, tuple[Entry, int]] = {}
        self._pods: Pods = {}
        self._as_of = 0

    def resume(self, stored: Mapping[PodKey, tuple[Entry, int]]) -> None:
        """Start from the stored entries, each with the time its pod was last seen running."""
        self._written = dict(stored)

    def update(
        self, assignments: Assignments, as_of: int, now: int, final: bool = False
    ) -> list[Point]:
        """The points to write once rollups reach `as_of`. Open pods count as running until then."""
        # A node whose clock is ahead must not lengthen every running task.
        as_of = max(min(as_of, (now // self._window + 1) * self._window), self._as_of)
        if not final and as_of == self._as_of and assignments.pods is self._pods:
            return []
        self._pods, self._as_of = assignments.pods, as_of
        pods = assignments.pods

        points = []
        if gone := self._written.keys() - pods.keys():
            known = {pod: own.records for pod, (own, _) in self._written.items() if own.records}
            points = self.withdraw(withdrawn_pods(known, pods), now)
            for pod in gone:
                del self._written[pod]
        for pod, records in pods.items():
            # A job can fail within the second in which it starts, but then it has a state.
            entry = Entry(tuple(r for r in records if r.end != r.start or r.state), self._window)
            written, written_as_of = self._written.get(pod, (None, 0))
            if written is None and records[0].start >= as_of:
                continue
            stale = entry.is_open(now) and (final or as_of - written_as_of >= REFRESH)
            if entry == written and not stale:
                continue
            self._written[pod] = entry, as_of
            if entry != written or final or as_of // REWRITE > written_as_of // REWRITE:
                points.append(self._point(pod, entry, now))
            if entry.is_open(now):
                points.append(Point(HEARTBEAT, pod.tags(), {AS_OF: as_of}, as_of))
        return points

    def withdraw(self, pods: Iterable[PodKey], now: int) -> list[Point]:
        return [self._point(pod, Entry((), self._window), now) for pod in pods]

    def _point(self, pod: PodKey, entry: Entry, now: int) -> Point:
        fields: dict[str, Value] = {ENTRY: msgspec.json.encode(entry).decode(), AS_OF: self._as_of}
        return Point(MEASUREMENT, pod.tags(), fields | _for_grafana(entry.records), now)


def _for_grafana(records: tuple[Assignment, ...]) -> dict[str, Value]:
    """Grafana cannot look into the entry, so these repeat some of it. A withdrawn pod never ran."""
    if not records:
        return {"start_ns": 0, "end_ns": 0}
    last = records[-1]
    names = {"user": last.user, "job_name": last.name, "queue": last.queue, "account": last.account}
    return {"start_ns": records[0].start, "end_ns": _end(records), **names}


def withdrawn_pods(old: Pods, new: Pods) -> list[PodKey]:
    """The pods that were removed as a correction, and not because they are old.

    Watchers drop ended pods, files may drop their oldest, and people delete finished tasks. Any
    other pod counts as withdrawn if its task remains, or if a new pod has the same host, start and
    GPUs.
    """
    gone = old.keys() - new.keys()
    if not gone:
        return []
    tasks = {pod.task for pod in new}
    first_end = min((_end(records) for records in new.values()), default=0)
    places = {_place(new[pod]) for pod in new.keys() - old.keys()}

    def is_mistake(pod: PodKey) -> bool:
        is_old = _end(old[pod]) < (LAST_INSTANT if old[pod][0].feed else first_end)
        return (pod.task in tasks and not is_old) or _place(old[pod]) in places

    return sorted(filter(is_mistake, gone))


def _end(records: tuple[Assignment, ...]) -> int:
    return records[-1].end or LAST_INSTANT


def _place(records: tuple[Assignment, ...]) -> object:
    first = records[0]
    return first.cluster, first.host, first.start, first.gpus
