"""Picks the stale ranges that are ready, and recomputes them."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from itertools import count

from msgspec.structs import replace

from trainmon_agent.errors import TrainmonError
from trainmon_agent.kafka.topics import TopicLog
from trainmon_agent.times import SECOND, describe_span
from trainmon_processor.config import Config
from trainmon_processor.model.assignments import Assignments, HostKey, Span, merge_spans
from trainmon_processor.model.retention import DAY
from trainmon_processor.model.stale import AFTERMATH_WINDOWS, LATE_WRITE, StaleRange, describe_range
from trainmon_processor.query.entries import read_entries, until_last_known
from trainmon_processor.query.extents import extents_of, last_pod_readings
from trainmon_processor.query.stale import read_ranges
from trainmon_processor.query.tiers import floor
from trainmon_processor.runners.healing.recompute import Recomputation
from trainmon_processor.runners.progress import Progress
from trainmon_processor.stores.base import Store, StoreUnavailable, in_batches

log = logging.getLogger(__name__)

# A sample stands for the time around it, so a pod's edge changes totals this far away.
MARGIN = 90 * SECOND
LEAD_IN = 480 * SECOND  # eight samples of a host that reports each minute

Group = Sequence[StaleRange]  # ranges that overlap


class Healer:
    """Recomputes the stored stale ranges, one round at a time."""

    def __init__(self, config: Config, store: Store, topic: TopicLog, progress: Progress):
        self._config, self._store, self._topic, self._progress = config, store, topic, progress
        self._window, self.counts = config.window.nanoseconds, Counter[str]()
        self.written: set[tuple[HostKey, Span]] = set()  # Each is added before it is written.
        self._gaps_checked: set[StaleRange] = set()

    def heal(self, assignments: Assignments, now: int) -> None:
        """Run one round. If it fails or is interrupted, its ranges wait for the next round."""
        settled = floor(now - self._config.settles_after, self._window)
        late_writes = read_ranges(self._store, now - DAY, measurement=LATE_WRITE)
        waiting = [own for own in read_ranges(self._store) if own.state == "waiting"]
        ready = [own for own in waiting if own.end <= self._limit(own, assignments, settled)]
        gaps = {own for own in waiting if own.cause == "gap" and not own.is_certain} - set(ready)
        # Users must not wait for the healing to learn that a host's move has spoilt figures.
        for gap in filter(self._moved, gaps - self._gaps_checked):
            self._store.write([replace(gap, is_certain=True).point()])
        self._gaps_checked = gaps
        ranges = ready + list(self._overwritten(late_writes) if late_writes else ())
        stamps = count(now)  # A range with another's stamp would overwrite it.
        for start, end in merge_spans((own.start - MARGIN, own.end + MARGIN) for own in ranges):
            group = [own for own in ranges if start <= own.start < end]
            end = min(end, *(self._limit(own, assignments, settled) for own in group))
            lost = self._heal_together(group, (start, end), assignments, now)
            lost = [replace(own, marked=next(stamps)) for own in lost]
            done = [own.healed() for own in group if own in ready]
            self._store.write([own.point() for own in (*lost, *done)])
        if late_writes:
            self._store.write([own.healed().point() for own in late_writes])

    def _limit(self, stale: StaleRange, assignments: Assignments, settled: int) -> int:
        """The time up to which the workers have stored windows and the watchers have sent pods."""
        clusters = {host.cluster for host in stale.hosts} or assignments.complete_until.keys()
        ends = filter(None, map(assignments.complete_until.get, clusters))
        return min([settled, *(floor(end, self._window) - 2 * self._window for end in ends)])

    def _overwritten(self, late_writes: Sequence[StaleRange]) -> Iterator[StaleRange]:
        """Healed ranges that a worker has since written over, perhaps from stale parts."""
        written = merge_spans(own.span for own in late_writes)
        since = written[0][0] - MARGIN - self._config.limits.clock_ahead.nanoseconds
        for stale in read_ranges(self._store, since, healed_too=True):
            for start, end in written if stale.state == "healed" else ():
                start, end = max(start, stale.start - MARGIN), min(end, stale.end + MARGIN)
                if start < end:
                    yield stale if stale.cause == "gap" else replace(stale, start=start, end=end)

    def _heal_together(
        self, group: Group, span: Span, assignments: Assignments, now: int
    ) -> list[StaleRange]:
        """Recompute overlapping ranges at once. Returns the parts that cannot be healed."""
        stored: dict[HostKey, Span] = {}
        for stale in group:
            if stale.cause == "gap":
                moved = self._moved(stale)
                self.counts["moved_hosts"] += len(moved) * (stale.state == "waiting")
                stored |= self._stored_spans(moved, span) if moved else {}
            elif stale.cause == "late_sample":  # its windows may have no rollups at all
                stored |= dict.fromkeys(stale.hosts, span)
            else:
                stored |= self._stored_spans(stale.hosts, span)
        if not stored:
            return []
        start, end = min(own[0] for own in stored.values()), max(own[1] for own in stored.values())
        start, end = floor(max(0, start), self._window), floor(end, self._window)
        # A gap costs a host the rates of one window, which is no reason to doubt its figures.
        since = min((own.start for own in group if own.cause != "gap"), default=end)
        wrong = StaleRange(group[0].cause, max(start, since), end, (*sorted(stored),), state="lost")
        try:
            with Recomputation(self._config, self._store, self._topic, self._progress) as job:
                if (earliest := job.begin(start, end, now)[0]) < end:
                    self._recompute(job, stored.keys(), group, assignments)
            wrong = replace(wrong, end=min(earliest, end), reason="their samples have expired")
        except StoreUnavailable:
            raise
        except TrainmonError as error:
            wrong = replace(wrong, reason=str(error))
        if wrong.start >= wrong.end:
            return []
        log.error("the rollups %s cannot be healed: %s", describe_range(wrong), wrong.reason)
        return [piece for own in _by_task(wrong, group) for piece in own.in_pieces()]

    def _moved(self, gap: StaleRange) -> Collection[HostKey]:
        """Another partition had those hosts that have rollups in their gap."""
        end = gap.end - (AFTERMATH_WINDOWS + 1) * self._window
        return self._stored_spans(gap.hosts, (gap.start, end))

    def _recompute(
        self, job: Recomputation, stale: Set[HostKey], group: Group, assignments: Assignments
    ) -> None:
        """Replay these hosts and their tasks' other hosts, since a task's point needs them all."""
        span, deleted = job.span, {own.task for own in group if own.deletes}
        # All of a task's points are deleted, so all of them must be written again.
        assignments = self._with_dropped_pods(assignments, deleted)
        rewritten = [r for r in assignments if r.task in deleted and r.within(*span)]
        hosts = {*stale, *(record.pod_key.host_key for record in rewritten)}
        names = {record.task for host in hosts for record in assignments.on_host(host, *span)}
        for some in in_batches(host.host for host in hosts):
            names.update(p.task.task for p in last_pod_readings(self._store, {"host": some}, span))
        assignments = self._with_dropped_pods(assignments, names - deleted)
        tasks = {r.task_key for host in stale for r in assignments.on_host(host, *span)}
        tasks.update(record.task_key for record in rewritten)
        partners = {r.pod_key.host_key for task in tasks for r in assignments.of_task(task, *span)}
        job.read(hosts | partners, LEAD_IN)
        self.written |= {(host, span) for host in stale}
        changed = {own.task for own in group if own.task}
        self.counts["recomputed_points"] += job.replace(assignments, hosts, tasks, changed, deleted)
        log.info("healed %d hosts' rollups %s", len(stale), describe_span(span))

    def _with_dropped_pods(self, assignments: Assignments, tasks: Iterable[str]) -> Assignments:
        """Add the stored pods of these tasks that the feed has since dropped."""
        for some in in_batches(tasks):
            entries = read_entries(self._store, {"task": some})
            dropped = {pod: own for pod, own in entries.items() if pod not in assignments.pods}
            assignments = assignments.updated(until_last_known(dropped))
        return assignments

    def _stored_spans(self, hosts: Collection[HostKey], span: Span) -> dict[HostKey, Span]:
        """For each of these hosts, or of all if none is given, the part of `span` with rollups."""
        (start, end), after = span, 2 * self._window
        extents = extents_of(self._store, hosts, (max(0, start), end)).items()
        return {h: (max(start, e.first - SECOND), min(end, e.last + after)) for h, e in extents}


def _by_task(lost: StaleRange, group: Group) -> Iterator[StaleRange]:
    """Keep the name of each task that lost a pod, since its hosts no longer lead a view to it."""
    hosts_by_task: dict[str, set[HostKey]] = defaultdict(set)
    for stale in group:
        if stale.deletes and stale.start < lost.end:
            hosts_by_task[stale.task].update(set(stale.hosts).intersection(lost.hosts))
    for task, hosts in hosts_by_task.items():
        yield replace(lost, hosts=tuple(sorted(hosts)), task=task, deletes=True)
    others = set(lost.hosts).difference(*hosts_by_task.values())
    yield replace(lost, hosts=tuple(sorted(others)))
