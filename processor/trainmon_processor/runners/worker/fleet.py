"""A worker's part in keeping the fleet's nodes. It does no I/O.

Every worker sends roll calls to partition 0 of the parts topic. That partition's owner is the
judge: it decides which nodes are silent or retired, stores them, and keeps their alerts alive.
"""

import zlib
from collections.abc import Iterable, Sequence

from trainmon_agent.wire.lineprotocol import Point
from trainmon_processor.config import Config
from trainmon_processor.findings.engine import Engine
from trainmon_processor.findings.fleet import LiveFleet
from trainmon_processor.findings.registry import SILENCE_KINDS, Scope, scope_of
from trainmon_processor.model.assignments import Assignments, HostKey, TaskKey
from trainmon_processor.model.finding import Finding
from trainmon_processor.model.nodes import Node, Retirement
from trainmon_processor.rollup.roll_call import RollCall
from trainmon_processor.runners.worker.clock import Clock, Every
from trainmon_processor.runners.worker.partitions import SamplesPartition

_HEARD_SECONDS = 60


class FleetDuty:
    """Lasts for one assignment of partitions."""

    def __init__(self, config: Config, engine: Engine, partitions: Sequence[SamplesPartition]):
        self._kafka, self._engine, self._partitions = config.kafka, engine, partitions
        self._judge: LiveFleet | None = None
        self._calls, self.refreshes = Every(5), Every(15)
        self._obeyed: set[Retirement] = set()

    def become_judge(self, stored: Iterable[Node], clock: Clock) -> None:
        deployment = zlib.crc32(f"{self._kafka.brokers} {self._kafka.samples_topic}".encode())
        self._judge = LiveFleet(self._engine, f"{deployment:08x}", stored, clock.wall)

    def roll_calls(self, clock: Clock) -> list[RollCall]:
        is_due = self._calls.is_due(clock.steady)
        return [partition.roll_call() for partition in self._partitions if is_due]

    def judge(self, calls: Sequence[RollCall], assignments: Assignments, now: int) -> list[Point]:
        """The points to store."""
        if self._judge and calls:
            self._judge.add(calls, assignments, now)
        return self._judge.take_points() if self._judge else []

    def refresh(self, still_open: Sequence[Finding], retirements: Sequence[Retirement]) -> None:
        """Learn what others have stored. This worker's own findings must all be stored by now."""
        registry, quiet = self._engine.registry, self.quiet_seconds()
        for order in set(retirements) - self._obeyed:
            self._obeyed.add(order)
            if self._judge:
                self._judge.retire(order)
            else:  # The judge announces it.
                kept = [f for f in registry.open_in(order.key) if f.time > order.time]
                registry.adopt(order.key, kept)
                self._engine.hosts.clear(order.key, order.time)
        # A host that is not heard here has its findings kept by another worker, or by none.
        heard = {host for host, seconds in quiet.items() if seconds <= _HEARD_SECONDS}
        stored: dict[Scope, list[Finding]] = {scope: [] for scope in registry.scopes()}
        retired: dict[Scope, int] = {order.key: order.time for order in retirements}
        for finding in still_open:
            scope = scope_of(finding.subject)
            if finding.subject.kind not in SILENCE_KINDS and finding.time > retired.get(scope, 0):
                stored.setdefault(scope, []).append(finding)
        for host, findings in stored.items():
            if isinstance(host, HostKey) and host.host and host not in heard:
                silences = [f for f in registry.open_in(host) if f.subject.kind in SILENCE_KINDS]
                registry.adopt(host, findings + silences)

    def open_findings(self) -> list[Finding]:
        """Those of the tasks and hosts whose alerts this worker keeps alive."""
        return [
            finding
            for scope in self._engine.registry.scopes()
            if isinstance(scope, TaskKey)
            or any(scope in own.last_heard for own in self._partitions)
            or (self._judge and self._judge.is_unheard(scope))
            for finding in self._engine.registry.open_in(scope)
        ]

    def quiet_seconds(self) -> dict[HostKey, float]:
        """The time since each host was heard. One that has moved counts where it is now."""
        quiet: dict[HostKey, float] = {}
        for own in self._partitions:
            ages = {host: own.now - at for host, at in own.last_heard.items()}
            quiet |= ages | {host: min(ages[host], quiet[host]) for host in ages.keys() & quiet}
        return quiet
