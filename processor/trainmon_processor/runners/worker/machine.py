"""The worker's logic, as one state machine that does no I/O. docs/architecture.md explains it.

Its driver hands it the group's decisions, the time, assignments and records. In return
`checkpoint` yields requests, one at a time, and goes on only when the last has been acknowledged.
A request that fails ends the checkpoint, and what it carried is offered again by the next one.
"""

from collections.abc import Collection, Generator, Mapping, Sequence
from enum import Enum, auto
from typing import Any

import msgspec
from kafka import TopicPartition

from trainmon_agent.times import SECOND
from trainmon_agent.wire.lineprotocol import Point
from trainmon_processor.config import Config
from trainmon_processor.findings.causes.watch import KINDS
from trainmon_processor.findings.engine import Engine
from trainmon_processor.findings.ordering import Ordering
from trainmon_processor.findings.registry import SILENCE_KINDS, Scope, scope_of
from trainmon_processor.model.assignments import Assignments, HostKey, Span
from trainmon_processor.model.delivery import outgoing_point, workers_of
from trainmon_processor.model.ledger import Ledger
from trainmon_processor.query.entries import progress_to_resume
from trainmon_processor.query.findings import findings_to_resume
from trainmon_processor.query.known_nodes import nodes_to_resume, read_news
from trainmon_processor.rollup.parts import Part, partition_of
from trainmon_processor.rollup.tables import Rollups
from trainmon_processor.rollup.task_stage import PartsBudget, assemble, merge_parts
from trainmon_processor.runners.worker import requests as ask
from trainmon_processor.runners.worker.clock import Clock, Every
from trainmon_processor.runners.worker.fleet import FleetDuty
from trainmon_processor.runners.worker.intake import Counts
from trainmon_processor.runners.worker.partitions import Output, PartsPartition, SamplesPartition
from trainmon_processor.runners.worker.staleness import Staleness

Steps = Generator[ask.Request, Any, None]
Commits = Mapping[TopicPartition, Any]  # each an OffsetAndMetadata, or None

LONGEST_TICK_SECONDS = 3  # a longer pause was the worker's own, and is no node's silence
LONGEST_RETRY_SECONDS = 10
# Nodes send at once, and the store takes seconds over their devices' points. So those wait a
# moment, in which the parts come back and the tasks' points can go first.
HOLD_SECONDS = 2
HOLD_POINTS = range(500, 50_000)
DETECTOR_HISTORY = 15 * 60 * SECOND  # of a task's parts, which its new owner's detectors are shown


class State(Enum):
    JOINING = auto()  # It waits for the group to give it partitions, and holds none.
    RESTORING = auto()  # It has partitions, and reads what their last owner knew.
    RUNNING = auto()  # It takes records, and stores and commits what they give.
    BACK_PRESSURE = auto()  # The store refuses writes, so records wait in Kafka.
    STOPPING = auto()  # It holds nothing back, and makes a last checkpoint.


class _Pending(msgspec.Struct):
    """Output of the assigned partitions that is still to reach Kafka or the store."""

    output: Output = msgspec.field(default_factory=Output)
    rollups: Rollups = msgspec.field(default_factory=Rollups)
    unwritten: set[tuple[HostKey, Span]] = set()  # the windows among those rollups
    held_since: float = float("inf")
    parts: list[Part] = []


class Worker:
    """The state machine: takes records, the time and replies, and yields requests for I/O."""

    def __init__(self, config: Config, clock: Clock, counts: Counts) -> None:
        self._config, self._window = config, config.window.nanoseconds
        self._clock, self._counts = clock, counts
        # No other worker would write these in this one's place, so a rebalance keeps them.
        self.own_points: list[Point] = []
        self.stale = Staleness(config, counts, lambda: self._clock.wall, self.own_points)
        self._assignments, self._ledger = Assignments(), Ledger(self._window)
        self._engine, self._ordering = Engine(self._window, config.findings), Ordering()
        self._with_history: set[TopicPartition] = set()
        self._parts_partitions = self.store_failures = 0
        self._retry_at = self._last_tick = clock.steady
        self._commits = Every(1, clock.steady)
        self.revoke()

    # What the driver tells it.

    def revoke(self) -> None:
        """Discard unwritten output when partitions are revoked. The next owner makes it again."""
        self.state, self._pending = State.JOINING, _Pending()
        self.partitions: dict[TopicPartition, SamplesPartition | PartsPartition] = {}
        self._samples: list[SamplesPartition] = []
        self._parts: list[PartsPartition] = []
        self.fleet = FleetDuty(self._config, self._engine, self._samples)
        self._engine.registry.load(())

    def assign(self, commits: Commits, parts_partitions: int, was_evicted: bool) -> None:
        """Take these partitions. If it `was_evicted`, the group has gone on without it."""
        if was_evicted:
            self.stale.give_up_proof()
        if self._parts_partitions not in (0, parts_partitions):
            self.stale.note_repartitioned()
        self._parts_partitions, budget = parts_partitions, PartsBudget()
        for key, commit in commits.items():
            given = key, commit, self._counts, self._config
            if key.topic == self._config.kafka.samples_topic:
                self._samples.append(SamplesPartition(*given))
            else:
                self._parts.append(PartsPartition(*given, budget, self._clock.wall))
        self.partitions = {own.key: own for own in self._samples + self._parts}
        self._with_history &= self.partitions.keys()
        self.state, self._last_tick = State.RESTORING, self._clock.steady

    def advance(self, clock: Clock, assignments: Assignments) -> None:
        """Move on to this time and these assignments."""
        self._clock, before, self._assignments = clock, self._assignments, assignments
        self.stale.note_assignments(before, assignments.pods)
        if assignments.complete_until != before.complete_until:
            for own in self._samples:
                self._pending.output.nodes.extend(own.stage.release(assignments, own.now))

    def receive(self, batches: Mapping[TopicPartition, Sequence[Any]]) -> None:
        output = self._pending.output
        for key, records in batches.items():
            self.partitions[key].consume(records, self._assignments, self._clock.wall, output)

    def tick(self, caught_up: Collection[TopicPartition]) -> float:
        """Run the timeouts of the partitions with nothing left to read.

        Returns the seconds for which it has listened, and so could have heard a watcher.
        """
        elapsed, self._last_tick = self._clock.steady - self._last_tick, self._clock.steady
        if self.state is not State.RUNNING or elapsed > LONGEST_TICK_SECONDS:
            return 0
        for key in self.partitions.keys() & set(caught_up):
            self.partitions[key].now += elapsed
            self.partitions[key].expire(self._assignments, self._pending.output)
        if self.partitions.keys() <= set(caught_up):
            self._ordering.forget_quiet(self._clock.steady - 3 * self._window / SECOND)
            ended_by = self._clock.wall - 3 * self._window
            self._engine.tasks.settle(self._assignments, ended_by, self._ordering.is_quiet)
        return elapsed

    def flush(self) -> None:
        """Emit the open windows as they are, because their samples cannot be read again."""
        for partition in self._samples:
            self._pending.output.nodes.extend(partition.stage.flush(self._assignments))

    def store_failed(self) -> None:
        self.store_failures += 1
        self._retry_at = self._clock.steady + min(self.store_failures, LONGEST_RETRY_SECONDS)
        if self.state in (State.RUNNING, State.STOPPING):
            self.state = State.BACK_PRESSURE

    # What it asks of the driver.

    def checkpoint(self) -> Steps:
        """Send the parts, write the points, mark what is stale, and only then commit."""
        if self.state is State.JOINING or self._clock.steady < self._retry_at:
            return
        if self.state is State.RESTORING:
            yield from self._restore()
        pending, causes = self._pending, self._engine.causes
        for partition in self._parts:
            yield from partition.complete_windows(self._assignments, pending.output)
        if causes.wants_to_hear(self._clock.wall):
            others = yield ask.Read(lambda store: findings_to_resume(store, KINDS))
            causes.hear(others, self._clock.wall)
        self._roll_up()
        if (calls := self.fleet.roll_calls(self._clock)) or pending.parts:
            yield ask.SendParts(pending.parts, calls)
            pending.parts = []
        self.stale.unconfirmed |= pending.unwritten  # even a write that seems to fail may land
        if self.state is State.RUNNING and len(pending.rollups) in HOLD_POINTS:
            pending.held_since = min(pending.held_since, self._clock.steady)
            if self._clock.steady - pending.held_since < HOLD_SECONDS:
                tasks, others = pending.rollups.split({"task"})
                if tasks:
                    yield ask.Write(tasks)
                pending.rollups = others
                return
        yield from self._write()
        if self.state is State.STOPPING or self._commits.is_due(self._clock.steady):
            yield from self._commit()
        if self.state is State.RUNNING and self.fleet.refreshes.is_due(self._clock.steady):
            for own in self._samples:
                yield from own.forget_gone()
            if news := (yield ask.Read(read_news)):
                self.fleet.refresh(*news)

    def stop(self) -> Steps:
        """A last checkpoint."""
        if self.state in (State.RUNNING, State.BACK_PRESSURE):
            self.state, self._retry_at = State.STOPPING, 0
            yield from self.checkpoint()

    def leave(self) -> Steps:
        """After `stop`, however that went. There is no later chance of a commit."""
        self.revoke()
        self.stale.give_up_proof()
        if self.own_points:
            yield ask.Write(Rollups(self.own_points))

    def _restore(self) -> Steps:
        engine, numbers = self._engine, {own.key.partition for own in self._parts}

        def is_ours(scope: Scope) -> bool:
            # Where a host's samples go is not known until they come.
            count = self._parts_partitions
            return isinstance(scope, HostKey) or partition_of(scope, count) in numbers

        if self.stale.known_pods is None:
            listed = {pod.task for pod in self._assignments.pods}
            entries, newest = yield ask.Read(lambda store: progress_to_resume(store, listed))
            self._ledger.resume(entries)
            known = {pod: entry.records for pod, (entry, _) in entries.items()}
            self.stale.resume(known, newest, self._assignments.pods)
        findings = yield ask.Read(findings_to_resume)
        findings = [f for f in findings if 0 in numbers or f.subject.kind not in SILENCE_KINDS]
        engine.registry.load([f for f in findings if is_ours(scope_of(f.subject))])
        engine.causes.resume(findings, leads=0 in numbers)
        engine.tasks.keep_only(is_ours)
        if 0 in numbers:
            self.fleet.become_judge((yield ask.Read(nodes_to_resume)), self._clock)
        for partition in self._parts:
            if partition.committed and partition.key not in self._with_history:
                since = max(0, min(partition.taken_over_at, self._clock.wall) - DETECTOR_HISTORY)
                parts = yield ask.ReadParts(partition.key, since, partition.committed.offset)
                recent = (part for part in parts if part.window >= since)
                for window in assemble(recent, self._assignments, self._window, 3 * self._window):
                    engine.tasks.add(window, is_history=True)
            self._with_history.add(partition.key)
        self.state, self.store_failures = State.RUNNING, 0

    def _roll_up(self) -> None:
        pending, engine, assignments = self._pending, self._engine, self._assignments
        output, pending.output = pending.output, Output()
        rollups, parts = engine.roll_up_hosts(output.nodes, assignments)
        pending.rollups += rollups
        pending.rollups += merge_parts(self.stale.to_merge(output.tasks))
        pending.parts += parts
        pending.rollups += self.fleet.judge(output.calls, assignments, self._clock.wall)

        starts = [(own.host, own.start) for own in output.nodes.windows]
        # Healing one host of a task recomputes the whole task.
        starts += [(HostKey(w.task.cluster, w.parts[0].host), w.start) for w in output.tasks]
        pending.unwritten.update((host, (start, start + self._window)) for host, start in starts)
        self.stale.note_rolled_up(output.nodes)

        engine.judge_tasks(self._ordering.add(output.tasks, self._clock.steady))
        changes = engine.take_changes(self.fleet.open_findings, assignments, self._clock.wall)
        sender, notify = workers_of(self._config.kafka.group), self._config.notify
        pending.rollups += [outgoing_point(f, sender, notify.has_receivers) for _, f in changes]

    def _write(self) -> Steps:
        pending, stale = self._pending, self.stale
        stale.newest_end = max([stale.newest_end, *(end for _, (_, end) in pending.unwritten)])
        self.own_points += self._ledger.update(
            self._assignments, stale.newest_end, self._clock.wall, self.state is State.STOPPING
        )
        while pending.rollups or self.own_points or pending.unwritten:
            points = Rollups(self.own_points)
            points += pending.rollups
            self._clock = yield ask.Write(points)
            self.own_points.clear()
            stale.note_written(pending.unwritten)
            pending.rollups, pending.unwritten = Rollups(), set()
        pending.held_since, self.store_failures = float("inf"), 0
        if self.state is State.BACK_PRESSURE:
            self.state = State.RUNNING

    def _commit(self) -> Steps:
        """Commit even when no offset has moved, if there are writes to confirm.

        Kafka refuses a fenced worker's commit, so success proves that we owned what we wrote.
        """
        commits = {}
        for key, partition in self.partitions.items():
            commit = partition.to_commit() or partition.committed
            if commit and (commit != partition.committed or self.stale.unconfirmed):
                commits[key] = commit
        if commits:
            yield ask.Commit(commits)
            self.stale.unconfirmed = set()
            for key, commit in commits.items():
                self.partitions[key].committed = commit
