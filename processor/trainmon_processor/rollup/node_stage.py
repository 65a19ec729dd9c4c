"""The node stage: groups each host's samples into tumbling windows by event time.

Each host has its own watermark: its newest sample's time, less the allowed lateness, rounded down
to a window boundary. So one host's wrong clock cannot close another host's windows. A window behind
the watermark is closed, and is emitted once the scheduler's feed has caught up with it, or after
`feed_wait`. A silent host's open windows are emitted provisionally, and stay open.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from trainmon_agent.times import SECOND
from trainmon_agent.wire.catalogue import EVENT, JOB_EVENT
from trainmon_agent.wire.lineprotocol import Point
from trainmon_processor.model.assignments import Assignments, HostKey
from trainmon_processor.model.catalogue import DEVICE_DIMENSIONS
from trainmon_processor.rollup.cadence import LONGEST_INTERVAL, Cadence
from trainmon_processor.rollup.node_output import NodeOutput
from trainmon_processor.rollup.plan import HostWindow
from trainmon_processor.rollup.roll_call import Heard
from trainmon_processor.rollup.samples import Samples
from trainmon_processor.rollup.series_index import LONGEST_PAIR
from trainmon_processor.rollup.timeline import JUMP, NO_OFFSET, Closure, LateRun, Timeline, Window

FORGET_AFTER = LONGEST_INTERVAL / SECOND
_EVENTS = frozenset((EVENT, JOB_EVENT))
_NO_ASSIGNMENTS = Assignments()
_Past = tuple[Sequence[Samples], Cadence]


class _Standby(NamedTuple):
    """A host's other timeline, kept after a clock jump in case the clock returns to it."""

    timeline: Timeline
    until: int  # it is dropped when the timeline that took its place gets this far
    needed_from: int  # an offset from before the jump, so that a rebuild meets the jump too


class NodeStage:
    """The open windows of many hosts.

    Lengths and event times are nanoseconds. `now` is processing time, in seconds on any steady
    clock.
    """

    def __init__(self, window: int, allowed_lateness: int, feed_wait: float = 0) -> None:
        self._feed_wait = feed_wait
        self._waiting: dict[Timeline, None] = {}  # an ordered set
        self._window = window
        self._allowed_lateness = allowed_lateness
        self._hosts: dict[HostKey, Timeline] = {}
        self._standby: dict[HostKey, _Standby] = {}
        self._rebuilding = False
        self.late_samples = 0
        # Hosts are forgotten in the order of their last samples, so one offset describes them all.
        self.forgotten_through = -1

    def add(
        self,
        samples: Iterable[Samples],
        assignments: Assignments,
        now: float,
        output: NodeOutput | None = None,
    ) -> NodeOutput:
        """Take in samples, and return the windows that they close, added to `output` if given."""
        output = output or NodeOutput()
        for host in self._accept(samples, assignments, now, output):
            self._advance_watermark(host, host.newest - self._allowed_lateness, now)
            self._release(host, assignments, now, output)
        return output

    def rebuild(self, samples: Iterable[Samples], now: float) -> None:
        """As `add`, for samples whose rollups are already stored."""
        late, self._rebuilding = self.late_samples, True
        self.add(samples, _NO_ASSIGNMENTS, now)
        self.late_samples, self._rebuilding = late, False

    def release(self, assignments: Assignments, now: float) -> NodeOutput:
        """Emit the closed windows for which the scheduler's feed has caught up or timed out."""
        output = NodeOutput()
        for host in list(self._waiting):
            self._release(host, assignments, now, output)
        return output

    def first_waiting_offset(self) -> int | None:
        """Records from this one on have closed windows that are not rolled up yet."""
        closures = (closure for host in self._waiting for closure in host.closed.values())
        return min((closure.offset for closure in closures), default=None)

    def close_before(self, time: int, assignments: Assignments) -> NodeOutput:
        """Advance every host's watermark to `time`. The caller must know that no sample is late."""
        output = NodeOutput()
        for host in list(self._hosts.values()):
            self._advance_watermark(host, time, 0)
            self._release(host, assignments, 0, output)
            quiet = time - host.newest - self._window
            if quiet > LONGEST_INTERVAL and quiet > 4 * host.interval and not host.windows:
                self._forget(host, assignments, output)
        return output

    def expire(self, assignments: Assignments, now: float) -> NodeOutput:
        """Emit silent hosts' open windows provisionally, and forget hosts that stay silent."""
        output = self.release(assignments, now)
        idle_timeout = (self._window + self._allowed_lateness) / SECOND
        for standby, *_ in self._standby.values():
            if now - standby.last_heard > idle_timeout and not standby.closed:
                self._flush(standby, assignments, output)
        for host in [host for host in self._hosts.values() if now - host.last_heard > idle_timeout]:
            silence = now - host.last_heard
            last_end = (host.newest // self._window + 1) * self._window
            ready = (
                assignments.are_complete(host.key.cluster, last_end) or silence > self._feed_wait
            )
            if 0 < host.flush_again_at <= assignments.complete_until.get(host.key.cluster, 0):
                host.flushed = False
            if ready and not host.closed:
                self._flush(host, assignments, output)
            if host.flushed and silence > max(FORGET_AFTER, 2 * idle_timeout, self._feed_wait):
                self._forget(host, assignments, output)
                self.forgotten_through = max(self.forgotten_through, host.last_offset)
        return output

    def flush(self, assignments: Assignments) -> NodeOutput:
        """Emit every open window as it is. For use when the samples cannot be read again."""
        output = NodeOutput()
        for host in [
            *(standby.timeline for standby in self._standby.values()),
            *self._hosts.values(),
        ]:
            self._flush(host, assignments, output)
        return output

    def newest_of_quiet(self, since: float) -> dict[HostKey, int]:
        """The time of the newest sample of each host that has not been heard since then."""
        quiet = (host for host in self._hosts.values() if host.last_heard < since)
        return {host.key: host.newest for host in quiet if host.newest}

    def take_heard(self, now: float = 0) -> list[Heard]:
        """The hosts that have reported, or whose cards have changed, since the last call."""
        heard = []
        for host in self._hosts.values():
            time, cards = host.late.newest if host.late else host.newest, host.planner.cards
            if time and (time, cards) != host.called:
                last_time, last_cards = host.called
                is_due = cards != last_cards or time // LONGEST_PAIR != last_time // LONGEST_PAIR
                ago, host.called = now - host.last_heard, (time, cards)
                heard.append(Heard(host.key, time, host.interval, ago, cards if is_due else ()))
        return heard

    def forget_through(self, offset: int) -> None:
        """Drop the hosts that an earlier owner had forgotten: they were rebuilt only in part."""
        self.forgotten_through = offset
        self._hosts = {key: host for key, host in self._hosts.items() if host.last_offset > offset}
        self._standby = {
            key: standby for key, standby in self._standby.items() if key in self._hosts
        }

    def oldest_needed_offset(self) -> int:
        """The checkpoint: reading again from this offset rebuilds all the state held here."""
        offsets = [host.oldest_needed_offset() for host in self._hosts.values()]
        return min([NO_OFFSET, *offsets, *(own.needed_from for own in self._standby.values())])

    def _accept(
        self, samples: Iterable[Samples], assignments: Assignments, now: float, output: NodeOutput
    ) -> list[Timeline]:
        touched: dict[Timeline, None] = {}
        for tick in self._within_windows(samples):
            if JOB_EVENT in tick.schema.kinds:  # no window or detector needs them
                output.events += [_event(point) for point in tick.points() if point.fields]
                continue
            key = tick.schema.host
            host = self._hosts.get(key) or self._begin(tick, output)
            start = tick.time - tick.time % self._window
            if EVENT in tick.schema.kinds:
                events = [_event(point) for point in tick.points() if point.fields]
                output.events += events
                start = max(start, host.watermark)
                host.windows.setdefault(start, Window(tick.offset)).events += events
            else:
                is_unusual = start < host.watermark or tick.time - host.newest > JUMP
                if is_unusual or key in self._standby:
                    host = self._follow_clock(host, tick, assignments, output)
                if start < host.watermark:
                    self._note_late(host, tick, assignments, now, output)
                    continue
                host.windows.setdefault(start, Window(tick.offset)).ticks.append(tick)
                if host.newest and start > host.newest:
                    host.interval = tick.time - host.newest
                host.newest, host.late = max(host.newest, tick.time), None
            host.last_offset, host.last_heard, host.flushed = tick.reached, now, False
            host.needed_from = min(host.needed_from, tick.offset)
            touched[host] = None
        return list(touched)

    def _begin(self, tick: Samples, output: NodeOutput) -> Timeline:
        host = self._hosts[tick.host] = Timeline(tick.host)
        if not self._rebuilding:  # or else its earlier windows are stored
            host.skipped = 0, tick.time - JUMP
            output.gaps.append((tick.host, (tick.time - LONGEST_INTERVAL, tick.time)))
        return host

    def _follow_clock(
        self, host: Timeline, tick: Samples, assignments: Assignments, output: NodeOutput
    ) -> Timeline:
        """Choose the timeline that this tick continues, and make it the host's current one."""
        standby, until, _ = self._standby.get(host.key, (None, 0, 0))
        is_ahead = standby is not None and standby.newest > host.newest
        has_met = standby and is_ahead and host.newest >= standby.watermark - self._window
        if standby and (has_met or host.newest > until):
            self._drop_standby(host.key, assignments, output)
            standby = None
        if tick.time < host.watermark:
            output.late.append((host.key, tick.time))
            if not host.skipped[0] < tick.time < host.skipped[1]:
                return host
            if standby is None or is_ahead or tick.time < standby.watermark:
                self._drop_standby(host.key, assignments, output)
                standby = Timeline(host.key)
            return self._switch(host, standby, tick)
        if standby and is_ahead and tick.time >= standby.watermark:
            return self._switch(host, standby, tick)
        if host.jumps_to(tick.time):
            self._drop_standby(host.key, assignments, output)
            self._standby[host.key] = _Standby(
                host.copy(), tick.time + LONGEST_PAIR, host.needed_from
            )
            output.gaps.append((host.key, (host.newest + self._window, tick.time)))
            host.skipped = host.newest, tick.time - tick.time % self._window
        return host

    def _switch(self, old: Timeline, new: Timeline, tick: Samples) -> Timeline:
        self._hosts[new.key], old.late = new, None
        needed_from = min(old.needed_from, new.needed_from)
        self._standby[new.key] = _Standby(old, tick.time + LONGEST_PAIR, needed_from)
        return new

    def _note_late(
        self,
        host: Timeline,
        tick: Samples,
        assignments: Assignments,
        now: float,
        output: NodeOutput,
    ) -> None:
        """Count a late sample. A long enough run of them starts a new timeline.

        The run becomes that timeline's history. It is all the history that a window can need, so a
        long resend writes the same rollups again.
        """
        self.late_samples += len(tick.times)
        run = host.late
        if run is None or not -JUMP < tick.time - run.newest <= LONGEST_PAIR:
            host.late = LateRun(tick)
            return
        start = tick.time - tick.time % self._window
        if start - run.since > LONGEST_PAIR and start > run.newest:
            self._drop_standby(host.key, assignments, output)
            host = self._switch(host, Timeline(host.key), tick)
            host.history, host.needed_from = list(run.ticks), run.first_offset
            host.cadence = Cadence.of(host.history, self._window)
            host.watermark, host.windows[start] = start, Window(tick.offset, [tick])
            host.newest, host.interval = tick.time, tick.time - run.newest
            self.late_samples -= len(tick.times)
        run.ticks.append(tick)
        if tick.time > run.newest:  # a clock that stands still does not show that the host is alive
            run.newest, host.last_offset, host.last_heard = tick.time, tick.reached, now

    def _drop_standby(self, key: HostKey, assignments: Assignments, output: NodeOutput) -> None:
        if standby := self._standby.pop(key, None):
            self._waiting.pop(standby.timeline, None)
            self._flush(standby.timeline, assignments, output)

    def _forget(self, host: Timeline, assignments: Assignments, output: NodeOutput) -> None:
        self._drop_standby(host.key, assignments, output)
        del self._hosts[host.key]
        output.forgotten.append(host.key)

    def _flush(self, host: Timeline, assignments: Assignments, output: NodeOutput) -> None:
        """Emit a host's windows provisionally, and keep them open."""
        if not host.flushed:
            host.flushed = True
            past = host.history, host.cadence
            for start in sorted(host.windows):
                past = self._emit(host, start, past, assignments, output)
            due = past[1].span[1]
            host.flush_again_at = 0 if assignments.are_complete(host.key.cluster, due) else due

    def _within_windows(self, samples: Iterable[Samples]) -> Iterator[Samples]:
        for tick in samples:
            is_whole = tick.earliest // self._window == tick.time // self._window
            if is_whole and _EVENTS.isdisjoint(tick.schema.kinds):
                yield tick
            else:
                yield from tick.one_by_one()

    def _advance_watermark(self, host: Timeline, time: int, now: float) -> None:
        boundary = time - time % self._window
        if boundary > host.watermark:
            host.watermark = boundary
            for start in sorted(host.windows):
                if start < boundary:
                    host.closed.setdefault(start, Closure(host.last_offset, now))

    def _release(
        self, host: Timeline, assignments: Assignments, now: float, output: NodeOutput
    ) -> None:
        if not host.closed:
            return
        self._waiting.pop(host, None)
        for start, closure in list(host.closed.items()):
            if now - closure.at < self._feed_wait and self._awaits_feed(host, start, assignments):
                self._waiting[host] = None
                break
            past = host.history, host.cadence
            host.history, host.cadence = self._emit(host, start, past, assignments, output)
            del host.windows[start], host.closed[start]
        offsets = [window.first_offset for window in host.windows.values()]
        offsets += [tick.offset for tick in host.history]
        host.needed_from = min([NO_OFFSET, *host.cadence.offsets(), *offsets])

    def _awaits_feed(self, host: Timeline, start: int, assignments: Assignments) -> bool:
        until = assignments.complete_until.get(host.key.cluster)
        return until is not None and until < max(start + self._window, host.next_due(start))

    def _emit(
        self,
        host: Timeline,
        start: int,
        past: _Past,
        assignments: Assignments,
        output: NodeOutput,
    ) -> _Past:
        """Add a window to `output`. Returns the history and cadence after it."""
        own = host.windows[start]
        events, own.events = own.events, []
        span = start, start + self._window
        history, cadence = past
        cadence = cadence.after(span, own.ticks, assignments.on_host(host.key, *span))
        plan, ticks, times = host.planner.plan(span, [*history, *own.ticks], assignments, cadence)
        # The whole windows that can lie between two ticks, allowing for their jitter.
        gap = max(0, min(host.interval, LONGEST_PAIR) - self._window // 5)
        gap -= gap % self._window
        output.windows.append(HostWindow(host.key, start, plan, ticks, times, events, gap))
        return [ticks[place] for place in plan.kept], cadence


def _event(sample: Point) -> Point:
    """Events keep their own time, and wait for no window."""
    dimension = DEVICE_DIMENSIONS[sample.measurement]
    fields = {name: dimension.own[name].type(value) for name, value in sample.fields.items()}
    return Point(dimension.name, sample.tags, fields, sample.time)
