"""The task stage: merges the partial aggregates of a task's hosts into one point a window."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from trainmon_agent.times import LAST_INSTANT, SECOND
from trainmon_processor.model.assignments import Assignment, Assignments, TaskKey, count_gpus
from trainmon_processor.model.catalogue import ONLY_ON
from trainmon_processor.rollup.parts import Part
from trainmon_processor.rollup.tables import Head, Rollups, Rows, Table
from trainmon_processor.rollup.timeline import NO_OFFSET
from trainmon_processor.rollup.totals import Totals

# A written window is kept a while, so that a repeated or late part needs no second reading.
KEEP_COMPLETE_SECONDS = 15
KEEP_SECONDS = 120
KEEP_PARTS = 30_000  # by all of a worker's stages together, at some 3 KB each
KEEP_TASKS = 50_000
KEEP_ENDED = 3600 * SECOND  # longer than a node's clock may be ahead by default

WindowKey = tuple[TaskKey, int]


class TaskWindow(NamedTuple):
    """All the parts of one task in one window."""

    task: TaskKey
    start: int
    parts: Sequence[Part]  # by host, as float sums must not depend on the order of arrival
    records: Sequence[Assignment]  # the task's assignments that overlap the window
    silent: Sequence[Assignment]  # of those, the ones on a host with no part

    @classmethod
    def of(
        cls, key: WindowKey, parts: Mapping[str, Part], records: Sequence[Assignment]
    ) -> "TaskWindow":
        silent = [record for record in records if record.host not in parts]
        return cls(*key, [parts[host] for host in sorted(parts)], records, silent)


def assemble(
    parts: Iterable[Part], assignments: Assignments, window: int, lateness: int = LAST_INSTANT
) -> Iterator[TaskWindow]:
    """The tasks' windows in order of time, from parts that are at most `lateness` out of order."""
    held: dict[WindowKey, dict[str, Part]] = defaultdict(dict)

    def take(before: int) -> Iterator[TaskWindow]:
        for key in sorted((key for key in held if key[1] < before), key=lambda key: key[::-1]):
            yield TaskWindow.of(key, held.pop(key), assignments.of_task(*key, key[1] + window))

    newest = 0
    for part in parts:
        held[part.task, part.window][part.host] = part
        if part.window > newest:
            newest = part.window
            yield from take(newest - lateness) if newest > lateness else ()
    yield from take(LAST_INSTANT)


@np.errstate(over="ignore")
def merge_parts(windows: Sequence[TaskWindow]) -> Rollups:
    """The tasks' rollups."""
    if not windows:
        return Rollups()
    numbers = np.arange(len(windows))
    totals = Totals.merged(
        [part.totals for window in windows for part in window.parts],
        np.repeat(numbers, [len(window.parts) for window in windows]),
        len(windows),
    )
    pods, gpus = np.array([_unreported(window.silent) for window in windows], float).T
    totals.add("pods", numbers, pods)
    totals.add("gpus", numbers, gpus)
    heads = np.fromiter((Head.of("task", window.task.tags(), {}) for window in windows), object)
    times = np.array([window.start for window in windows], np.int64)
    columns = {m: c for m, c in totals.columns().items() if ONLY_ON.get(m.name, "task") == "task"}
    table = Table("task", Rows(heads, times, numbers), columns, totals["pods_reporting"] > 0)
    return Rollups(tables=[table])


def _unreported(records: Iterable[Assignment]) -> tuple[int, int]:
    """The pods and GPUs of these records."""
    by_host = defaultdict(list)
    for record in records:
        by_host[record.host].append(record)
    pods = sum(len({record.pod for record in own}) for own in by_host.values())
    return pods, sum(map(count_gpus, by_host.values()))


class _Window(msgspec.Struct):
    """The parts received so far for one task and window."""

    parts: dict[str, Part] = {}
    touched: float = 0
    hosts: int = 0  # that the task was last seen to have
    is_complete: bool = False


class _Unwritten(msgspec.Struct):
    """The processing time and offset of a window's first change that is not yet written."""

    since: float
    offset: int


class PartsBudget:
    """The limit on parts in memory, shared by a worker's stages.

    Each is guaranteed an equal share.
    """

    def __init__(self) -> None:
        self.stages: list[TaskStage] = []

    def room_for(self, stage: "TaskStage", limit: int) -> int:
        others = sum(other.parts_held for other in self.stages if other is not stage)
        return max(limit - others, limit // len(self.stages))


class TaskStage:
    """Holds each task's windows until all its hosts' parts arrive, or the wait times out.

    `now` is processing time, in seconds on any steady clock.
    """

    def __init__(
        self, window: int, newest_window: int = -1, budget: PartsBudget | None = None
    ) -> None:
        """`newest_window` comes from the checkpoint: the newest that a previous owner saw."""
        self._length = window
        self._budget = budget or PartsBudget()
        self._budget.stages.append(self)
        self.newest_window = newest_window
        self._windows: OrderedDict[WindowKey, _Window] = OrderedDict()  # last touched last
        self._unwritten: dict[WindowKey, _Unwritten] = {}
        self._changed: set[WindowKey] = set()
        self.parts_held = 0
        self._dropped_through: OrderedDict[TaskKey, int] = OrderedDict()
        self._all_dropped_through = newest_window

    def lacks_history(self, part: Part) -> bool:
        """Whether its window may have earlier parts that are not held here."""
        dropped = max(self._all_dropped_through, self._dropped_through.get(part.task, -1))
        return part.window <= dropped and (part.task, part.window) not in self._windows

    @property
    def room(self) -> int:
        """How many parts it may hold."""
        return self._budget.room_for(self, KEEP_PARTS)

    def add(self, parts: Iterable[Part], now: float, offset: int = 0) -> None:
        """Take in parts. Those that `lacks_history` must come with their window's earlier ones."""
        for part in parts:
            key = part.task, part.window
            window = self._windows.setdefault(key, _Window())
            self._windows.move_to_end(key)
            window.touched = now
            self.newest_window = max(self.newest_window, part.window)
            held = window.parts.get(part.host)
            if held and (held == part or held.samples > part.samples):
                continue
            self.parts_held += held is None
            window.parts[part.host] = part
            self._unwritten.setdefault(key, _Unwritten(now, offset))
            self._changed.add(key)

    def take_due(self, assignments: Assignments, now: float) -> list[TaskWindow]:
        """The windows that are complete, have waited one window's length, or exceed the budget.

        During a backlog `now` barely moves, so only the budget ends the wait for a dead node.
        """
        due = []
        excess = sum(len(self._windows[key].parts) for key in self._unwritten) - self.room
        for key, unwritten in list(self._unwritten.items()):
            overdue = excess > 0 or now - unwritten.since > self._length / SECOND
            if not overdue and key not in self._changed:
                continue
            task, start = key
            window = self._windows[key]
            if not overdue and len(window.parts) < window.hosts:
                continue
            records = assignments.of_task(task, start, start + self._length)
            hosts = {record.host for record in records}
            window.hosts, window.is_complete = len(hosts), hosts <= window.parts.keys()
            if overdue or window.is_complete:
                del self._unwritten[key]
                excess -= len(window.parts)
                due.append(TaskWindow.of(key, window.parts, records))
        self._changed.clear()
        self._drop_by_event_time(due)
        self._drop_old(now)
        return due

    def oldest_needed_offset(self) -> int:
        return min((own.offset for own in self._unwritten.values()), default=NO_OFFSET)

    def _drop_by_event_time(self, due: Sequence[TaskWindow]) -> None:
        """Drop old complete windows by event time, since `now` barely moves during a backlog."""
        reached = {window.task: window.start for window in due if not window.silent}
        for key, window in list(self._windows.items()) if reached else ():
            is_old = reached.get(key[0], 0) - key[1] > KEEP_COMPLETE_SECONDS * SECOND
            if is_old and window.is_complete and key not in self._unwritten:
                self._drop(key)

    def _drop_old(self, now: float) -> None:
        old, held, room = [], self.parts_held, self.room
        # A complete window is seldom needed again, so it gives way long before one that waits.
        room_to_spare = self._budget.room_for(self, KEEP_PARTS // 6)
        for key, window in self._windows.items():
            age = now - window.touched
            if age <= KEEP_COMPLETE_SECONDS and held <= room_to_spare:
                break
            may_go = window.is_complete or age > KEEP_SECONDS or held > room
            if may_go and key not in self._unwritten:
                old.append(key)
                held -= len(window.parts)
        for key in old:
            self._drop(key)

    def _drop(self, key: WindowKey) -> None:
        task, start = key
        self.parts_held -= len(self._windows.pop(key).parts)
        self._dropped_through[task] = max(start, self._dropped_through.pop(task, -1))
        # One time stands for all the tasks that ended long ago, so that memory levels off.
        while (
            len(self._dropped_through) > KEEP_TASKS
            or next(iter(self._dropped_through.values())) < start - KEEP_ENDED
        ):
            _, oldest = self._dropped_through.popitem(last=False)
            self._all_dropped_through = max(self._all_dropped_through, oldest)
