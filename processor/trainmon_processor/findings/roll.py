"""The roll of one cluster's nodes: which are known, which are silent, and which have retired.

Silence is timed on *listening clocks*, one for each source of roll calls. Such a clock runs only
while its source would have heard a sample. So neither a dead worker, a dead broker, a backlog nor
a node's own wrong clock makes a node silent.
"""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from trainmon_agent.times import SECOND
from trainmon_agent.wire.lineprotocol import Point
from trainmon_processor.findings.detectors.node_silent import (
    ClusterSilent,
    NodeSilent,
    silent_cluster,
    silent_node,
)
from trainmon_processor.findings.engine import Engine
from trainmon_processor.findings.wrong_clocks import WrongClock
from trainmon_processor.model.assignments import Assignments, HostKey
from trainmon_processor.model.finding import Finding
from trainmon_processor.model.listing import Listing
from trainmon_processor.model.nodes import REWRITE_EVERY, Card, Node, Retirement
from trainmon_processor.rollup.cadence import LONGEST_INTERVAL
from trainmon_processor.rollup.roll_call import Heard

Clocks = Mapping[int, float]  # by source, the seconds for which it has listened


class _Entry:
    """A node, and where the listening clocks stood when it was last heard."""

    def __init__(self, node: Node, marks: Clocks | None) -> None:
        self.node = node
        self.source: int | None = None  # None if it could report to any
        self.marks = marks or {}
        self.measured_interval = 0
        self.stored: Node | None = None

    def quiet(self, clocks: Clocks) -> float:
        """For how many nanoseconds it could have been heard, and was not."""
        if (own := self.source) is not None:
            return (clocks[own] - self.marks.get(own, 0)) * SECOND
        return min((clocks[s] - self.marks.get(s, 0) for s in clocks), default=0) * SECOND


class Roll:
    """Keeps one cluster's nodes, and their findings of silence."""

    def __init__(self, cluster: str, engine: Engine, clocks: Clocks, keeper: str = "") -> None:
        self._cluster, self._engine, self._clocks, self._keeper = cluster, engine, clocks, keeper
        self._registry, self._policy = engine.registry, engine.policy
        self._entries: dict[str, _Entry] = {}
        self._awaited: dict[str, _Entry] = {}  # those that are neither retired nor found silent
        self._changed: dict[str, _Entry] = {}
        self._rewritten = self.now = 0
        self.is_dark = False  # no node at all is heard
        self.wrong_clocks: dict[str, WrongClock] = {}  # by host, in a replay

    def resume(self, stored: Iterable[Node]) -> None:
        """Go on from stored nodes. Each gets its full time to report again."""
        for node in stored:
            self.now = max(self.now, node.as_of)
            if node.host in self._entries:  # The store could not be read until after it was heard.
                continue
            entry = self._entries[node.host] = _Entry(node, dict(self._clocks))
            entry.stored = node
            if not node.retired:
                self._awaited[node.host] = entry
            elif node.retired > node.as_of:  # It was retired by hand while nothing ran.
                self._changed[node.host] = entry
        self.is_dark = HostKey(self._cluster, "") in self._registry

    def knows(self, host: str) -> bool:
        return host in self._entries

    def is_unheard(self, host: str) -> bool:
        """Whether it is a known node from which no samples come."""
        entry = self._entries.get(host)
        return self.is_dark or (entry is not None and entry.node.is_silent)

    def allows(self, host: str, quiet: int) -> bool:
        """Whether this node may be quiet for so long."""
        if quiet <= (least := self._policy.silent_after):
            return True
        entry = self._entries.get(host)
        node = entry.node if entry else Node(host=host, last_heard=1)
        return quiet <= node.silence_allowed(least)

    def hear(self, heard: Heard, source: int) -> None:
        entry = self._entries.get(heard.host.host) or self._add(heard.host.host, heard.time)
        node = entry.node
        if heard.time != node.last_heard:  # A sample that is read again is no sign of life.
            if self.is_dark:
                self._end_darkness(heard.time)
            if node.is_silent or node.retired or entry.source is None:
                self._registry.close(heard.host, heard.time, _is_silence)
                cards = () if node.retired else node.cards
                self._change(entry, is_silent=False, retired=0, retired_because="", cards=cards)
                self._awaited[node.host] = entry
            interval = _interval(entry, heard)
            entry.node = replace(entry.node, last_heard=heard.time, interval=interval)
            entry.source, entry.marks = source, {source: self._clocks[source] - heard.ago}
            if not interval / 2 <= (entry.stored or node).interval <= 2 * interval:
                self._changed[node.host] = entry
        if heard.cards:
            self._change(entry, cards=_merged(entry.node.cards, heard.cards))

    def follow(self, listed: Mapping[str, Listing | None], adds: bool = True) -> None:
        """Take in the scheduler's nodes. One that only a task names has no listing."""
        for host, listing in listed.items():
            entry = self._entries.get(host)
            if entry is None and adds and not (listing and listing.is_off):
                entry = self._add(host, self.now)
            if entry is None or listing is None or listing == entry.node.listing:
                continue
            was_off = entry.node.listing and entry.node.listing.is_off
            self._change(entry, listing=listing)
            if was_off and not listing.is_off and entry.node.retired:
                self._change(entry, retired=0, retired_because="", is_silent=True)
                entry.source, entry.marks = None, dict(self._clocks)
                self._awaited[host] = entry
            elif listing.is_off and entry.node.is_silent:
                self._retire(entry, self.now, f"the scheduler has it as {listing.state}")
        for host in self._entries.keys() - listed.keys():
            node = self._entries[host].node
            if not (node.last_heard or node.listing):  # such as a name that was misspelt
                self._retire(self._entries[host], self.now, "no task names it any more")

    def retire(self, order: Retirement) -> None:
        entry = self._entries.get(order.key.host)
        if entry and order.time >= entry.node.last_heard:
            self._retire(entry, order.time, order.reason)

    def judge(self, assignments: Assignments, is_final: bool = False) -> None:
        """Find the nodes that are overdue. With `is_final`, only the samples' own times count."""
        limit = self._policy.silent_after
        quiet = {entry: entry.quiet(self._clocks) for entry in self._awaited.values()}
        for host, clock in self.wrong_clocks.items():
            if host in self._awaited and not clock.own[0] <= self.now < clock.own[1]:
                del quiet[self._awaited[host]]  # Its recording has yet to begin, or has ended.
        if quiet and max(quiet.values()) < limit and not is_final:
            return  # No node is allowed less than the limit.
        live = [entry for entry in quiet if not entry.node.is_silent]
        on_time = (entry.node for entry in live if entry.node.host not in self.wrong_clocks)
        newest = max((node.last_heard for node in on_time), default=0)
        least_quiet = min((quiet[entry] for entry in live), default=0)
        slowest = max((entry.node.interval for entry in live), default=0)
        overdue = []
        for entry, length in quiet.items():
            node = entry.node
            allowed = node.silence_allowed(limit) if node.last_heard else max(limit, 3 * slowest)
            is_behind = bool(node.last_heard) and newest - node.last_heard > allowed
            if length >= allowed or (is_final and is_behind):
                # It takes another node's newer sample to show that the fault is this node's own.
                is_alone = is_behind or length - least_quiet >= allowed / 2 or live == [entry]
                overdue.append((entry, allowed, is_alone and bool(live or node.last_heard)))
        for entry, allowed, is_alone in overdue:
            listing = entry.node.listing
            if listing and listing.is_off:
                self._retire(entry, self.now, f"the scheduler has it as {listing.state}")
            elif is_alone or is_final or len(self._entries) == 1:
                self._raise(entry, allowed, assignments)
        if 0 < len(overdue) == len(quiet) and len(self._awaited) > 1 and not is_final:
            self._begin_darkness(newest)
        elif self.is_dark and not self._awaited:
            self._end_darkness(self.now)

    def records(self) -> list[Point]:
        """The points of the nodes that have changed, and now and then of all."""
        if self.now - self._rewritten >= REWRITE_EVERY / 8:
            self._rewritten = self.now
            for host, entry in self._entries.items():
                age = self.now - (entry.stored or entry.node).as_of
                if age >= REWRITE_EVERY and not entry.node.retired:
                    self._changed[host] = entry
        changed, self._changed = self._changed, {}
        for entry in changed.values():
            # Of a node's records the latest counts, so their stamps must not go back.
            as_of = max(self.now, entry.node.as_of + 1)
            entry.node = entry.stored = replace(entry.node, as_of=as_of, keeper=self._keeper)
        return [entry.node.record() for entry in changed.values()]

    def seen(self) -> list[Point]:
        nodes = (entry.node for entry in self._entries.values() if not entry.node.retired)
        return [replace(node, as_of=max(self.now, node.as_of)).seen() for node in nodes]

    def _add(self, host: str, time: int) -> _Entry:
        node = Node(cluster=self._cluster, host=host, known_since=time, is_silent=True)
        entry = _Entry(node, dict(self._clocks))
        self._entries[host] = self._awaited[host] = self._changed[host] = entry
        return entry

    def _change(self, entry: _Entry, **changes: object) -> None:
        node = replace(entry.node, **changes)
        if node != entry.node:
            entry.node, self._changed[node.host] = node, entry

    def _retire(self, entry: _Entry, time: int, reason: str) -> None:
        if not entry.node.retired:
            self._change(entry, retired=time, retired_because=reason)
            self._awaited.pop(entry.node.host, None)
            self._engine.hosts.clear(entry.node.key, time)

    def _raise(self, entry: _Entry, allowed: int, assignments: Assignments) -> None:
        self._change(entry, is_silent=True)
        node = entry.node
        if self._policy.is_silenced(node.host, self.now):
            return  # It is judged again until its maintenance is over.
        del self._awaited[node.host]
        # One that was due after a power-down, or has never reported, has no sample to date this.
        time = node.last_heard + allowed if entry.source is not None else self.now
        pods = assignments.on_host(node.key, time, time + 1)
        pod = pods[0] if len({own.task_key for own in pods}) == 1 else None
        is_open = any(map(_is_silence, self._registry.open_in(node.key)))
        if (
            self._policy.of_queue(pod.queue if pod else "").looks_for(NodeSilent.kind)
            and not is_open
        ):
            # A scheduler also lists nodes with no accelerator, on which no agent need run.
            is_expected = node.last_heard or pods or not node.listing or node.listing.gpus != 0
            task = pod.task_key if pod else None
            self._registry.note(silent_node(node, task, time, "warning" if is_expected else "info"))

    def _begin_darkness(self, last_heard: int) -> None:
        if not self.is_dark and self._policy.of_queue("").looks_for(ClusterSilent.kind):
            hosts = [h for h in self._awaited if not self._policy.is_silenced(h, self.now)]
            if hosts:
                self._registry.note(silent_cluster(self._cluster, len(hosts), last_heard, self.now))
                self.is_dark = True

    def _end_darkness(self, time: int) -> None:
        """The others get their full time to find the way back too."""
        self.is_dark, marks = False, dict(self._clocks)
        self._registry.close(HostKey(self._cluster, ""), max(time, self.now))
        for entry in self._awaited.values():
            entry.marks = marks


def _is_silence(finding: Finding) -> bool:
    return finding.subject.kind == NodeSilent.kind


def _interval(entry: _Entry, heard: Heard) -> int:
    """The lesser of the last two gaps between its samples, so that an outage is no interval."""
    if not heard.interval or abs(heard.time - entry.node.last_heard) < heard.interval / 2:
        return entry.node.interval
    earlier = entry.measured_interval or entry.node.interval or LONGEST_INTERVAL
    entry.measured_interval = min(heard.interval, LONGEST_INTERVAL)
    return min(earlier, entry.measured_interval)


def _merged(known: tuple[Card, ...], read: tuple[Card, ...]) -> tuple[Card, ...]:
    """A card that is no longer read is still installed, until another takes its place."""
    uuids = {card.uuid for card in read if card.uuid}
    cards = {(card.vendor, card.index): card for card in known if card.uuid not in uuids}
    for card in read:
        if card.uuid or card.model or (card.vendor, card.index) not in cards:
            cards[card.vendor, card.index] = card
    return tuple(sorted(cards.values(), key=lambda card: (len(card.index), card.index)))
