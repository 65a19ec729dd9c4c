"""The rolls of all clusters, timed by workers' roll calls or by the samples' own times."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from trainmon_agent.times import SECOND
from trainmon_agent.wire.lineprotocol import Point
from trainmon_processor.findings.engine import Engine
from trainmon_processor.findings.roll import Roll
from trainmon_processor.findings.wrong_clocks import WrongClock
from trainmon_processor.model.assignments import Assignments, HostKey
from trainmon_processor.model.listing import Listing
from trainmon_processor.model.nodes import SEEN_EVERY, Node, Retirement
from trainmon_processor.rollup.roll_call import Heard, RollCall

_FOLLOW_EVERY = 30 * SECOND


class Fleet:
    """What both ways of timing share. Its points wait until they are taken."""

    def __init__(self, engine: Engine, adds_listed: bool = True) -> None:
        """Without `adds_listed`, only nodes that report become known."""
        self._engine, self._adds_listed = engine, adds_listed
        self._rolls: dict[str, Roll] = {}
        self._points: list[Point] = []
        self._followed = Assignments(), 0
        self._seen_at = 0

    def is_unheard(self, host: HostKey) -> bool:
        return host.cluster in self._rolls and self._rolls[host.cluster].is_unheard(host.host)

    def retire(self, order: Retirement) -> None:
        self._engine.hosts.clear(order.key, order.time)
        if roll := self._rolls.get(order.key.cluster):
            roll.retire(order)

    def take_points(self, final: bool = False) -> list[Point]:
        points, self._points = self._points, []
        now = max((roll.now for roll in self._rolls.values()), default=0)
        is_due = final or abs(now - self._seen_at) >= SEEN_EVERY
        self._seen_at = now if is_due else self._seen_at
        for roll in self._rolls.values():
            points += roll.records() + (roll.seen() if is_due else [])
        return points

    def _roll(self, cluster: str) -> Roll | None:
        """The roll of a cluster that the scheduler names, if it is to have one."""
        return self._rolls.get(cluster)

    def _judge(self, assignments: Assignments, now: int, is_final: bool = False) -> None:
        before, time = self._followed
        has_changed = assignments.nodes is not before.nodes
        if has_changed or is_final or abs(now - time) >= _FOLLOW_EVERY:
            self._followed = assignments, now
            self._follow(assignments, now)
        for roll in self._rolls.values():
            roll.judge(assignments, is_final)
            self._points += roll.records()

    def _follow(self, assignments: Assignments, now: int) -> None:
        listed: dict[str, dict[str, Listing | None]] = defaultdict(dict)
        for host in assignments.hosts():
            roll = self._rolls.get(host.cluster)
            time = roll.now if roll else now
            if (roll and roll.knows(host.host)) or assignments.on_host(host, time, time + 1):
                listed[host.cluster][host.host] = None
        for host, listing in assignments.nodes.items():
            listed[host.cluster][host.host] = listing
        for cluster in {*listed, *self._rolls}:
            if roll := self._roll(cluster):
                roll.follow(listed[cluster], self._adds_listed)


class LiveFleet(Fleet):
    """For workers. Each partition of the samples topic has a listening clock."""

    def __init__(self, engine: Engine, keeper: str, stored: Iterable[Node], now: int) -> None:
        """Other deployments may share the store, so it resumes only the clusters of its `keeper`,
        and those of which it hears.
        """
        super().__init__(engine)
        self._keeper, self._now = keeper, now
        self._clocks: dict[int, float] = {}
        self._stored: dict[str, list[Node]] = defaultdict(list)
        for node in stored:
            if node.keeper:
                self._stored[node.cluster].append(node)
        for cluster, nodes in list(self._stored.items()):
            if any(node.keeper == keeper for node in nodes):
                self._roll(cluster)

    def add(self, calls: Sequence[RollCall], assignments: Assignments, now: int) -> None:
        self._now = now
        for roll in self._rolls.values():
            roll.now = max(roll.now, now)
        for call in calls:
            self._clocks[call.partition] = self._clocks.get(call.partition, 0) + call.listened
            for heard in call.heard:
                self._roll(heard.host.cluster).hear(heard, call.partition)
        self._judge(assignments, now)

    def _roll(self, cluster: str) -> Roll:
        if cluster not in self._rolls:
            roll = self._rolls[cluster] = Roll(cluster, self._engine, self._clocks, self._keeper)
            roll.now = self._now
            roll.resume(self._stored.pop(cluster, ()))
        return self._rolls[cluster]


class FleetInEventTime(Fleet):
    """For `run` and `replay`. A cluster's listening clock follows its newest sample."""

    def __init__(self, engine: Engine, adds_listed: bool) -> None:
        super().__init__(engine, adds_listed)
        self._clocks: dict[str, dict[int, float]] = {}
        self._newest: dict[str, int] = {}

    def resume(self, stored: Iterable[Node]) -> None:
        for node in stored:
            self._begun(node.cluster).resume([node])

    def allow_for(self, host: HostKey, clock: WrongClock) -> None:
        self._begun(host.cluster).wrong_clocks[host.host] = clock

    def add(self, heard: Iterable[Heard], assignments: Assignments) -> None:
        for own in sorted(heard, key=lambda own: own.time):
            cluster = own.host.cluster
            roll, newest = self._begun(cluster), self._newest.get(cluster, own.time)
            clock = roll.wrong_clocks.get(own.host.host)
            if clock and not clock.cluster[0] <= own.time < clock.cluster[1]:
                # The others' recording does not cover this time, so it says nothing of them.
                roll.now, own.ago = roll.now or clock.cluster[0], 0
                roll.hear(own, 0)
                continue
            # While no node at all reports, none is to blame.
            if (step := own.time - newest) > 0 and roll.allows(own.host.host, step):
                self._clocks[cluster][0] += step / SECOND
            newest = self._newest[cluster] = max(newest, own.time)
            roll.now, own.ago = max(roll.now, newest), (newest - own.time) / SECOND
            roll.hear(own, 0)
        if self._newest:
            self._judge(assignments, max(self._newest.values()))

    def finish(self, assignments: Assignments) -> None:
        if self._newest:
            self._judge(assignments, max(self._newest.values()), is_final=True)

    def _begun(self, cluster: str) -> Roll:
        if cluster not in self._rolls:
            self._clocks[cluster] = {0: 0}
            self._rolls[cluster] = Roll(cluster, self._engine, self._clocks[cluster])
        return self._rolls[cluster]
