"""Puts each task's windows in event-time order, however its hosts' parts arrive."""

from collections.abc import Iterable, Iterator

from trainmon_agent.times import SECOND
from trainmon_processor.model.assignments import TaskKey
from trainmon_processor.rollup.task_stage import TaskWindow

ALIVE_SECONDS = 45  # stop waiting for a host that has been silent for longer
LONGEST_LAG = 120 * SECOND  # also stop waiting for a minority of hosts that lag by more
MOST_HELD = 30  # windows of a task; one that is dropped comes again when it is complete


class _Task:
    """One task's held windows, and how far each of its hosts has got."""

    def __init__(self, now: float) -> None:
        self.first_heard = self.last_heard = now
        # Each host's newest window, and when it arrived.
        self.hosts: dict[str, tuple[int, float]] = {}
        self.held: dict[int, TaskWindow] = {}

    def waits(self, window: TaskWindow, now: float) -> bool:
        """Whether to hold a window back for hosts that have not yet sent their parts."""
        lags = []
        for host in {record.host for record in window.silent}:
            reached, heard = self.hosts.get(host, (window.start - 1, self.first_heard))
            if reached < window.start and now - heard < ALIVE_SECONDS:
                lags.append(window.start - reached)
        # If half are far behind, it is this window that is from the future.
        return bool(lags) and (min(lags) <= LONGEST_LAG or len(lags) >= len(window.parts))


class Ordering:
    """Holds each window until no live host is behind it. `now` is seconds on any steady clock."""

    def __init__(self) -> None:
        self._tasks: dict[TaskKey, _Task] = {}

    def is_quiet(self, task: TaskKey) -> bool:
        return task not in self._tasks

    def add(self, windows: Iterable[TaskWindow], now: float) -> Iterator[TaskWindow]:
        """Take in windows, and yield those that no longer wait for any host."""
        touched = {}
        for window in sorted(windows, key=lambda window: window.start):
            task = self._tasks.get(window.task) or self._tasks.setdefault(window.task, _Task(now))
            touched[window.task], task.last_heard, task.held[window.start] = task, now, window
            for part in window.parts:
                if task.hosts.get(part.host, (-1, 0))[0] < window.start:
                    task.hosts[part.host] = window.start, now
        for task in touched.values():
            starts = sorted(task.held)
            while starts and not task.waits(task.held[starts[0]], now):
                yield task.held.pop(starts.pop(0))
            for start in starts[MOST_HELD:]:
                del task.held[start]

    def forget_quiet(self, since: float) -> None:
        self._tasks = {key: task for key, task in self._tasks.items() if task.last_heard > since}
