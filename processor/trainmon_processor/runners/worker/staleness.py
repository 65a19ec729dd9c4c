"""Decides which stored rollups a worker must mark as stale, for the healer to compute again."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from trainmon_agent.times import SECOND
from trainmon_agent.wire.lineprotocol import Point
from trainmon_processor.config import Config
from trainmon_processor.model.assignments import Assignment, Assignments, HostKey, Pods, Span
from trainmon_processor.model.ledger import withdrawn_pods
from trainmon_processor.model.stale import AFTERMATH_WINDOWS, Cause, StaleRange, stale_ranges
from trainmon_processor.rollup.node_output import NodeOutput
from trainmon_processor.rollup.task_stage import TaskWindow

REPARTITION_SPAN = 60 * SECOND  # all workers send by the new number of partitions within this

Windows = Iterable[tuple[HostKey, Span]]


class Staleness:
    """Follows how far a worker has rolled up, and adds each stale range to `points`."""

    def __init__(
        self, config: Config, counts: Counter[str], now: Callable[[], int], points: list[Point]
    ) -> None:
        self._config, self._window = config, config.window.nanoseconds
        self._counts, self._now, self._points = counts, now, points
        self.known_pods: Pods | None = None  # those that the stored rollups were made with
        self._rolled_up_until: dict[HostKey, int] = {}
        self._last_mark = 0
        self.newest_end = 0  # of the windows that are rolled up
        # Written since the last commit, so with no proof that the partitions were still ours.
        self.unconfirmed: set[tuple[HostKey, Span]] = set()

    def resume(self, stored: Pods, newest: Mapping[HostKey, int], pods: Pods) -> None:
        """Whatever changed while no worker ran differs from the `stored` pods."""
        ends = {host: start + self._window for host, start in newest.items()}
        self.newest_end = max([0, *ends.values()])
        self._compare(stored, pods, ends, lambda h: ends[h] + self._window if h in ends else 0)

    def note_assignments(self, before: Assignments, pods: Pods) -> None:
        def horizon(host: HostKey) -> int:
            """The time up to which some worker may have rolled that host up."""
            here = self._rolled_up_until.get(host, 0)
            if (complete_until := before.complete_until.get(host.cluster)) is not None:
                return max(here, complete_until, self._now() - self._config.feed_wait.nanoseconds)
            # A pod's last sample stands for the time until the next one was due.
            return max(here + self._window, self._now() - self._config.grace.nanoseconds)

        if self.known_pods is not None and pods is not self.known_pods:
            self._compare(self.known_pods, pods, self._rolled_up_until, horizon)

    def note_rolled_up(self, nodes: NodeOutput) -> None:
        for host in nodes.forgotten:
            self._rolled_up_until.pop(host, None)
        for own in nodes.windows:
            end = own.start + self._window
            self._rolled_up_until[own.host] = max(end, self._rolled_up_until.get(own.host, 0))
        aftermath = AFTERMATH_WINDOWS * self._window
        self._mark("gap", [(host, (start, end + aftermath)) for host, (start, end) in nodes.gaps])
        self._mark("late_sample", [(host, (time, time + aftermath)) for host, time in nodes.late])

    def note_written(self, windows: Windows) -> None:
        """The healer may have passed the settled windows already, so it must learn of them."""
        settled = self._now() - self._config.settles_after
        if late := [span for _, span in windows if span[1] <= settled]:
            self._store_range(StaleRange("late_write", min(late)[0], max(late)[1]))

    def note_repartitioned(self) -> None:
        if end := self.newest_end:
            span = end - REPARTITION_SPAN, end + REPARTITION_SPAN
            self._store_range(StaleRange("partitions", *span))

    def give_up_proof(self) -> None:
        """The store cannot fence us, so our writes may have overwritten the next owner's."""
        self._mark("fenced", self.unconfirmed)
        self.unconfirmed = set()

    def to_merge(self, windows: Iterable[TaskWindow]) -> list[TaskWindow]:
        """The parts topic keeps a withdrawn pod's parts, and merging those would undo healing.

        Such a window is left to the healer, which learns of it as a late write.
        """
        last_settled = self._now() - self._config.settles_after - self._window
        return [
            own
            for own in windows
            if own.start > last_settled
            or {part.host for part in own.parts} <= {record.host for record in own.records}
        ]

    def _compare(
        self, old: Pods, new: Pods, ends: Mapping[HostKey, int], horizon: Callable[[HostKey], int]
    ) -> None:
        """Mark the changes before each host's `horizon`, as certain if before its known end."""
        self.known_pods = new
        alike: dict[tuple[str, bool, bool], list[tuple[HostKey, Span]]] = {}
        changed = [pod for pod, records in new.items() if records != old.get(pod)]
        for pod in (*changed, *withdrawn_pods(old, new)):
            before, after, until = old.get(pod, ()), new.get(pod, ()), horizon(pod.host_key)
            if after and after[0].feed:  # a watcher drops a pod's first records when they are old
                before = tuple(r for r in before if r.end is None or r.end > after[0].start)
            if times := [time for time, _, _ in _edges(before, until) ^ _edges(after, until)]:
                is_certain = min(times) < ends.get(pod.host_key, 0)
                kind = pod.task.task, pod in old, is_certain
                alike.setdefault(kind, []).append((pod.host_key, (min(times), max(times))))
                self._counts["late_assignments"] += is_certain
        for (task, deletes, is_certain), spans in alike.items():
            self._mark("assignment", spans, task=task, deletes=deletes, is_certain=is_certain)

    def _mark(self, cause: Cause, windows: Windows, **details: object) -> None:
        for stale in stale_ranges(cause, windows, self._window):
            self._store_range(replace(stale, **details))

    def _store_range(self, stale: StaleRange) -> None:
        self._last_mark = max(self._now(), self._last_mark + 1)
        self._points.append(replace(stale, marked=self._last_mark).point())


def _edges(records: Iterable[Assignment], until: int) -> set[tuple[int, bool, object]]:
    """Each time at which a holding starts or ends, which of the two, and what is held."""
    return {
        (time, time == span[0], record.holding)
        for record in records
        for span in filter(None, [record.within(0, until)])
        for time in span
    }
