"""The replay runner: computes rollups and findings from saved samples."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path

from trainmon_agent.errors import TrainmonError, UsageError
from trainmon_agent.times import SECOND
from trainmon_agent.wire.lineprotocol import Point
from trainmon_processor.findings.detectors.node_silent import NodeSilent
from trainmon_processor.findings.pipeline import Pipeline
from trainmon_processor.findings.registry import HOST_KINDS, scope_of
from trainmon_processor.findings.settings import FindingsConfig
from trainmon_processor.findings.wrong_clocks import wrong_clocks
from trainmon_processor.history.deleting import make_way_for
from trainmon_processor.history.downsampling import update_history
from trainmon_processor.history.keeper import HistoryKeeper, hours_of
from trainmon_processor.model.assignments import Assignments, HostKey, PodKey, merge_spans
from trainmon_processor.model.finding import Finding
from trainmon_processor.model.ledger import Entry, Ledger
from trainmon_processor.model.nodes import Node
from trainmon_processor.model.retention import HOUR
from trainmon_processor.model.units import duration
from trainmon_processor.query.entries import read_entries
from trainmon_processor.query.findings import findings_to_resume
from trainmon_processor.query.known_nodes import nodes_to_resume
from trainmon_processor.rollup.cadence import LONGEST_INTERVAL
from trainmon_processor.rollup.node_output import BATCH_WINDOWS
from trainmon_processor.rollup.samples import Samples
from trainmon_processor.rollup.tables import Rollups
from trainmon_processor.runners.garbage import collect_rarely
from trainmon_processor.runners.mismatches import Mismatches, warn_of_missing_hosts
from trainmon_processor.runners.progress import Progress, unseen
from trainmon_processor.runners.sorting import SortedSamples
from trainmon_processor.stores.base import Rejected, Store

log = logging.getLogger(__name__)

PRECISIONS = {"ns": 1, "us": 1000, "ms": 1_000_000, "s": SECOND}
_YEAR_2001 = 10**18


class Replay:
    """One replay of some samples against a set of assignments."""

    def __init__(
        self,
        paths: Sequence[Path],
        assignments: Assignments,
        window: int,
        precision: str = "ns",
        findings: FindingsConfig | None = None,
        progress: Progress = unseen,
    ) -> None:
        self._samples = SortedSamples(paths, window, PRECISIONS[precision], progress)
        self._progress = progress
        self._assignments = assignments
        self._window = window
        self._findings = findings
        self._newest: dict[HostKey, int] = {}
        self._span = (0, 0)
        self._node_points: list[Point] = []

    def rollups(
        self, earlier: Iterable[Finding] = (), warn: bool = True, nodes: Iterable[Node] = ()
    ) -> Iterator[Rollups]:
        """Some windows' rollups at a time, in order of time, and last the findings. Each once."""
        collect_rarely()
        pipeline, mismatches = Pipeline(self._window, self._findings), Mismatches()
        earlier = list(earlier)
        for number, samples in groupby(self._samples, lambda s: s.time // self._window):
            start, end = number * self._window, (number + 1) * self._window
            if not self._span[1]:
                pipeline.resume(earlier := [own for own in earlier if own.time < start])
                self._resume_nodes(pipeline, [n for n in nodes if n.as_of < start], earlier)
                for host, clock in wrong_clocks(self._samples.extents):
                    pipeline.fleet.allow_for(host, clock)
            if start > self._span[1]:
                pipeline.advance(start, self._assignments)
            self._span = self._span[0] if self._span[1] else start, end
            pipeline.add(self._noted(samples))
            pipeline.advance(end, self._assignments)
            if pipeline.windows_closed >= BATCH_WINDOWS:
                rollups = pipeline.roll_up(self._assignments)
                mismatches.check_processes(rollups)
                yield rollups
        rollups = pipeline.roll_up(self._assignments)
        mismatches.check_processes(rollups)
        yield rollups
        pipeline.fleet.finish(self._assignments)
        self._node_points = pipeline.fleet.take_points(final=True)
        changes = pipeline.take_changes(final=True)
        latest = {(f.time, f.subject): f for _, f in changes}
        yield Rollups(f.point() for f in latest.values() if f not in earlier)
        if warn:
            self._warn_of_mismatches()

    def into(self, store: Store) -> int:
        """Returns the number of rollups stored."""
        tasks = {record.task_key for record in self._assignments}
        stored = {p: entry for p, (entry, _) in read_entries(store, {}).items() if p.task in tasks}
        for pod, entry in stored.items():
            if entry.window != self._window:
                raise UsageError(
                    f"the store has {pod.task.task!r} in windows of {entry.window / SECOND:g} s, "
                    "and others beside them would count it twice; use those, or another store"
                )
        pods = self._assignments.pods
        is_correction = any(entry.records != pods.get(pod) for pod, entry in stored.items())
        rejected: list[Rejected] = []
        hours: set[int] = set()
        count = 0
        nodes = nodes_to_resume(store)
        for rollups in self.rollups(self._left_open(store, nodes), nodes=nodes):
            count += len(rollups)
            hours |= hours_of(rollups)
            if is_correction:
                make_way_for(store, rollups.split(("task", "pod"))[0])
            rejected += store.write(rollups)
        if count:
            store.write(self._ledger_points(stored) + self._node_points)
        self._progress("summarising the hours", 0, None)
        for start, end in merge_spans((hour, hour + HOUR) for hour in hours):
            update_history(store, start, end, rewritten=tasks)
        HistoryKeeper(store).finish()
        if rejected:
            refused = sum(rejection.count_of_points for rejection in rejected)
            raise TrainmonError(
                f"the store refused {refused} of {count} rollups: {rejected[0].reason}"
            )
        return count

    def _resume_nodes(
        self, pipeline: Pipeline, nodes: Sequence[Node], still_open: Iterable[Finding]
    ) -> None:
        """Go on from an earlier replay's nodes, or a dead one would seem never to have reported."""
        expected = {*self._assignments.nodes, *self._assignments.hosts()}
        own = [node for node in nodes if not node.keeper]
        pipeline.fleet.resume(n for n in own if n.key in expected and n.is_silent and not n.retired)
        # These samples may be of only some cards, so only a node with open findings must have all.
        broken = {scope_of(finding.subject) for finding in still_open}
        pipeline.expect_cards(node for node in own if node.key in broken)

    def _left_open(self, store: Store, nodes: Iterable[Node]) -> list[Finding]:
        """What an earlier replay left open on nodes, which later samples may confirm or close."""
        of_workers = {node.key for node in nodes if node.keeper}
        stored = findings_to_resume(store, HOST_KINDS | {NodeSilent.kind})
        return [
            own for own in stored if own.subject.host and scope_of(own.subject) not in of_workers
        ]

    def _ledger_points(self, stored: Mapping[PodKey, Entry]) -> list[Point]:
        # A stray line from another host says nothing of how long these tasks ran.
        assigned = {HostKey(record.cluster, record.host) for record in self._assignments}
        newest = max((self._newest[host] for host in assigned & self._newest.keys()), default=0)
        as_of = (newest // self._window + 1) * self._window if newest else self._span[1]
        ledger, now = Ledger(self._window), time.time_ns()
        # An earlier replay may have named these tasks' pods or hosts wrongly.
        pods = {record.pod_key for record in self._assignments}
        mistakes = [
            pod
            for pod, entry in stored.items()
            if pod not in pods and any(record.within(*self._span) for record in entry.records)
        ]
        return ledger.update(self._assignments, as_of, now) + ledger.withdraw(mistakes, now)

    def _noted(self, samples: Iterable[Samples]) -> Iterator[Samples]:
        for tick in samples:
            self._newest[tick.host] = max(tick.time, self._newest.get(tick.host, 0))
            yield tick

    def _warn_of_mismatches(self) -> None:
        if not self._newest:
            log.warning("no samples were found; `trainmon-agent parse` converts saved tool output")
            return
        if self._span[0] < _YEAR_2001:
            log.warning("some samples date from before 2001; if not in ns, give --precision")
        if self._span[1] > time.time_ns() + 86400 * SECOND:
            log.warning("some samples are dated in the future; check their nodes' clocks")
        for host, clock in wrong_clocks(self._samples.extents):
            if abs(clock.ahead) > LONGEST_INTERVAL:  # Less can be the phase of its sampling.
                log.warning(
                    "the clock of %s seems to be %s %s, so that is not taken for silence",
                    host.host,
                    duration(abs(clock.ahead) / SECOND),
                    "ahead" if clock.ahead > 0 else "behind",
                )
        during = [record for record in self._assignments if record.within(*self._span)]
        if len(self._assignments) and not during:
            log.warning("no assignment overlaps the samples' time; check the time zones")
        if (
            missing := {HostKey(record.cluster, record.host) for record in during}
            - self._newest.keys()
        ):
            warn_of_missing_hosts(missing, self._newest)
