"""A worker's state for one partition, and the checkpoint from which another can rebuild it."""

import logging
from bisect import bisect_left
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from kafka import TopicPartition
from kafka.structs import OffsetAndMetadata

from trainmon_processor.config import Config
from trainmon_processor.model.assignments import Assignments, HostKey
from trainmon_processor.model.checkpoints import PartsCheckpoint, SamplesCheckpoint, checkpoint_of
from trainmon_processor.query.extents import heard_after
from trainmon_processor.rollup.node_output import NodeOutput
from trainmon_processor.rollup.node_stage import FORGET_AFTER, NodeStage
from trainmon_processor.rollup.parts import Part
from trainmon_processor.rollup.roll_call import RollCall
from trainmon_processor.rollup.samples import Samples
from trainmon_processor.rollup.task_stage import PartsBudget, TaskStage, TaskWindow, WindowKey
from trainmon_processor.runners.worker.bundles import decode_bundle
from trainmon_processor.runners.worker.intake import Counts, Intake, Refusal, place_of
from trainmon_processor.runners.worker.requests import Read, ReadParts
from trainmon_processor.runners.worker.ticks import gather_ticks

log = logging.getLogger(__name__)

MOST_INCOMPLETE = 50_000
Records = Sequence[Any]


class Output(msgspec.Struct):
    """What the partitions have given since the last checkpoint, to be rolled up at once."""

    nodes: NodeOutput = msgspec.field(default_factory=NodeOutput)
    tasks: list[TaskWindow] = []
    calls: list[RollCall] = []  # that were read from the parts topic


@dataclass
class _Partition:
    """Each kind takes records in `consume`, and runs its timeouts in `expire` once it is caught up.

    `to_commit` gives what to commit once all its output so far is stored.
    """

    key: TopicPartition
    committed: OffsetAndMetadata | None
    counts: Counts
    config: Config
    position: int = field(default=0, init=False)  # until a record is read
    # Timeouts run on this clock, which stands still unless the partition is caught up.
    now: float = field(default=0, init=False)

    def _move_past(self, records: Records, reached: int) -> None:
        """Count records that retention removed unread, which the consumer skips silently."""
        expected, self.position = max(self.position, reached), records[-1].offset + 1
        if expected and (count := records[0].offset - expected) > 0:
            self.counts["expired_records"] += count
            place = place_of(records[0])
            log.error("Kafka's retention removed %d records before %s unread", count, place)


@dataclass
class SamplesPartition(_Partition):
    """A partition of the samples topic, with the node stage for its hosts."""

    def __post_init__(self) -> None:
        config = self.config
        self._window, self._intake = config.window.nanoseconds, Intake(config.limits)
        self.stage = NodeStage(self._window, config.grace.nanoseconds, config.feed_wait)
        self.last_heard: dict[HostKey, float] = {}
        self._called_at = 0.0
        self._checkpoints: deque[tuple[int, OffsetAndMetadata]] = deque()
        self._rebuilding_to = checkpoint_of(self.key, self.committed, SamplesCheckpoint)

    def consume(self, records: Records, assignments: Assignments, wall: int, out: Output) -> None:
        reached = self._rebuilding_to.reached if self._rebuilding_to else 0
        late = self.stage.late_samples
        self._move_past(records, reached)
        first_new = bisect_left(records, reached, key=lambda record: record.offset)
        for samples in self._read(records[:first_new], wall, is_new=False):
            self.stage.rebuild(samples, self.now)
        if new := records[first_new:]:
            self._finish_rebuilding()
            # Parsing all before windowing any is a sixth faster, as the CPU's caches stay warm.
            for samples in list(self._read(new, wall, is_new=True)):
                self.stage.add(samples, assignments, self.now, out.nodes)
        self.counts.update(records=len(new), late_samples=self.stage.late_samples - late)

    def expire(self, assignments: Assignments, out: Output) -> None:
        if self._rebuilding_to and self.position < self._rebuilding_to.reached:
            return
        self._finish_rebuilding()
        out.nodes.extend(self.stage.expire(assignments, self.now))

    def forget_gone(self) -> Generator[Read, list[HostKey], None]:
        """A quiet host of which the store has newer samples is not silent, but another's now."""
        gone = {host for host, at in self.last_heard.items() if self.now - at > FORGET_AFTER}
        if quiet := self.stage.newest_of_quiet(self.now - self.config.silent_after):
            gone.update((yield Read(lambda store: heard_after(store, quiet, self._window))))
        for host in gone & self.last_heard.keys():
            del self.last_heard[host]
            self._intake.forget(host)

    def roll_call(self) -> RollCall:
        listened, self._called_at = self.now - self._called_at, self.now
        heard = [] if self._rebuilding_to else self.stage.take_heard(self.now)
        return RollCall(self.key.partition, listened, heard)

    def to_commit(self) -> OffsetAndMetadata | None:
        if not self.position or self._rebuilding_to:
            return None
        newest = SamplesCheckpoint(self.position, self.stage.forgotten_through)
        needed = min(self.position, self.stage.oldest_needed_offset())
        self._checkpoints.append((self.position, newest.commit(needed)))
        # A window that waits for its feed is not stored yet, so the commit stays before its close.
        waiting, commit = self.stage.first_waiting_offset(), None
        while self._checkpoints and (waiting is None or self._checkpoints[0][0] <= waiting):
            commit = self._checkpoints.popleft()[1]
        return commit

    def _read(self, records: Records, wall: int, is_new: bool) -> Iterator[list[Samples]]:
        for run in gather_ticks(records, self._window):
            text = b"".join([record.value or b"" for record in run])
            samples, refusals = self._intake.read(text, wall, run[0].offset, run[-1].offset)
            if refusals and len(run) > 1:  # a refusal must name its own record
                for record in run:
                    yield from self._read([record], wall, is_new)
                continue
            if refusals and is_new:
                self.counts.refuse(run[0], refusals)
            for tick in samples:
                self.last_heard[tick.schema.host] = self.now
            yield samples

    def _finish_rebuilding(self) -> None:
        if self._rebuilding_to:
            self.stage.forget_through(self._rebuilding_to.forgotten_through)
            self._rebuilding_to = None


@dataclass
class PartsPartition(_Partition):
    """A partition of the parts topic, with the task stage for its tasks."""

    budget: PartsBudget
    assigned_at: int

    def __post_init__(self) -> None:
        # A commit that an operator has reset says nothing of the parts before it.
        unknown = PartsCheckpoint(self.assigned_at if self.committed else -1)
        checkpoint = checkpoint_of(self.key, self.committed, PartsCheckpoint) or unknown
        self._read_before, self.taken_over_at = checkpoint.reached, checkpoint.newest_window
        self._stage = TaskStage(self.config.window.nanoseconds, self.taken_over_at, self.budget)
        # Windows that got a part after their others had been dropped, each with that part's offset.
        self._incomplete: dict[WindowKey, int] = {}
        self._is_caught_up = False

    def consume(self, records: Records, assignments: Assignments, wall: int, out: Output) -> None:
        self._move_past(records, self._read_before)
        first, parts = records[0].offset, []
        for record in records:
            is_new, value = record.offset >= self._read_before, record.value or b""
            try:
                bundle = decode_bundle(value)
            except ValueError as error:
                if is_new:
                    self.counts.refuse(record, [Refusal(f"not a bundle of parts: {error}", value)])
                continue
            out.calls += bundle.calls if is_new else ()
            for part in bundle.parts:
                if self._stage.lacks_history(part):
                    self._incomplete.setdefault((part.task, part.window), first)
                else:
                    parts.append(part)
        self._stage.add(parts, self.now, first)
        out.tasks += self._stage.take_due(assignments, self.now)

    def expire(self, assignments: Assignments, out: Output) -> None:
        self._is_caught_up = True
        out.tasks += self._stage.take_due(assignments, self.now)

    def complete_windows(
        self, assignments: Assignments, out: Output
    ) -> Generator[ReadParts, Iterable[Part], None]:
        """Read the oldest incomplete windows again, as many as there is room for.

        Reading again costs as much for one window as for many, so a backlog gathers them first.
        """
        is_due = self._is_caught_up or len(self._incomplete) > MOST_INCOMPLETE
        wanted, room, self._is_caught_up = set(), self._stage.room // 2, False
        for task, start in sorted(self._incomplete, key=lambda key: key[1]) if is_due else ():
            wanted.add((task, start))
            if (room := room - max(1, len(assignments.of_task(task, start, start + 1)))) <= 0:
                break
        if wanted:
            parts = yield ReadParts(self.key, min(start for _, start in wanted), self.position)
            own = [part for part in parts if (part.task, part.window) in wanted]
            self._stage.add(own, self.now, min(map(self._incomplete.pop, wanted)))
            out.tasks += self._stage.take_due(assignments, self.now)

    def to_commit(self) -> OffsetAndMetadata | None:
        reached = max(self.position, self._read_before)
        needed = min(reached, *self._incomplete.values(), self._stage.oldest_needed_offset())
        newest = PartsCheckpoint(self._stage.newest_window, reached)
        return newest.commit(needed) if self.position else None
