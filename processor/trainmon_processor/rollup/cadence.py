"""The time that a device's samples stand for, so that totals do not depend on the interval.

A window with a sample stands for itself and for the empty windows since the previous sample,
unless that was longer ago than the device's own interval allows. The interval is the median of
its last few spacings. Each device has its own, since one host's sources can differ in pace, and
one tick's lines can fall on both sides of a window's edge.

Looking back misses two stretches. The time before a device's first sample is made up at its
second, once the interval is known. The time after a pod's last sample goes to that sample, if
the pod ends before the next is due.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby

import msgspec

from trainmon_agent.times import LAST_INSTANT, SECOND
from trainmon_processor.model.assignments import Assignment, Span
from trainmon_processor.rollup.samples import DeviceKey, Samples, Schema, picker

LONGEST_INTERVAL = 330 * SECOND  # five minutes, with jitter
_SPACINGS = 5
# A window's totals depend on this many earlier windows of a device, and so on this much time.
_REMEMBERED = _SPACINGS + 2
LOOK_BACK = _REMEMBERED * LONGEST_INTERVAL
_GAP = 5 / 3  # intervals; a missed sample makes two
_DUE_WITHIN = 6 / 5  # intervals


class Coverage(msgspec.Struct, gc=False):
    """The time that one device's samples in one window stand for."""

    since: int
    end: int  # of the window
    last: int  # the time of its last sample
    due: int  # the latest that the next sample is expected
    records: Sequence[Assignment]  # of the host in that window, as they were then known
    spacings: tuple[int, ...] = ()
    offsets: tuple[int, ...] = ()  # of its last few windows
    # Set at a device's second sample, when its interval is first known. `backfill` is the time
    # before the first window that the first sample stands for. `missed` is when a sample before
    # the first would have been taken.
    backfill: Span | None = None
    missed: int = 0
    previous: "Coverage | None" = None  # unless a gap lies between

    @property
    def length(self) -> int:
        return self.end - self.since + (self.backfill[1] - self.backfill[0] if self.backfill else 0)

    def spans_of(self, record: Assignment) -> list[Span]:
        """The parts of this time that belong to a record which holds one of the samples."""
        since, backfill, previous = self.since, None, self.previous
        if previous and record.start > previous.last:
            since = record.start
        elif previous and previous.reached_end_of(record):
            return []
        elif self.backfill:
            first = record.start if record.start > self.missed else self.backfill[0]
            backfill = record.within(first, self.backfill[1])
        until = max(self.end, self.due) if self._ends_in_time(record) else self.end
        return [span for span in (backfill, record.within(since, until)) if span]

    def depends_on(self, moment: int) -> bool:
        """Whether a record that starts or ends then would have only some of this time."""
        since = self.previous.last if self.previous else self.since
        if not self.backfill or since < moment:
            return since < moment <= self.due
        start, end = self.backfill
        return _earliest(self) < moment and (start < end or moment < end)

    def reached_end_of(self, record: Assignment) -> bool:
        """Whether this window's totals ran up to the record's end.

        If the end was not known then, the next window covers it.
        """
        return self._ends_in_time(record) and not any(
            known.end is None and (known.pod_key, known.start) == (record.pod_key, record.start)
            for known in self.records
        )

    def _ends_in_time(self, record: Assignment) -> bool:
        return record.end is not None and record.end <= self.due


class _Grouping:
    """Groups the devices that are sampled at the same instants, which share one coverage."""

    __slots__ = ("_leaders", "_of_leaders", "_own", "_schema", "places")

    def __init__(self, places: Mapping[DeviceKey, int], schema: Schema | None = None) -> None:
        """`schema` is given if the window had a single tick, which covered all these devices."""
        self.places = places  # of each device's coverage
        self._schema = schema
        held = {n: places[schema.lines[n].device] for n in schema.held} if schema else {}
        lines = {place: line for line, place in held.items()}
        self._leaders = picker(*[lines[place] for place in sorted(lines)])
        self._own = picker(*held)
        self._of_leaders = picker(*[lines[place] for place in held.values()])

    def times_in(self, ticks: Sequence[Samples]) -> Sequence[int] | None:
        """Each group's time, if the same devices were read together once more."""
        if len(ticks) != 1 or ticks[0].schema is not self._schema:
            return None
        times = ticks[0].times.tolist()
        return self._leaders(times)[2:] if self._own(times) == self._of_leaders(times) else None


class Cadence:
    """The sampling intervals of one host's devices after some window.

    It is immutable, so an open window can be rolled up provisionally without changing it.
    """

    __slots__ = ("_coverages", "_grouping", "lengths", "span")

    def __init__(
        self,
        grouping: _Grouping | None = None,
        current: Sequence[Coverage] = (),
        silent: Sequence[Coverage] = (),
    ) -> None:
        """`current` is the coverage of the devices with a sample in that window."""
        self._grouping = grouping or _Grouping({})
        self._coverages = [*current, *silent]
        earliest, latest, lengths = LAST_INSTANT, 0, []
        for coverage in current:
            lengths.append(coverage.length)
            if (since := _earliest(coverage)) < earliest:
                earliest = since
            if coverage.due > latest:
                latest = coverage.due
        self.lengths = self._grouping.places, lengths
        self.span = earliest, latest  # no assignment outside it bears on the totals

    def depends_on(self, moment: int) -> bool:
        """Whether a record that starts or ends then changes this window's totals."""
        return self.span[0] < moment <= self.span[1] and any(
            coverage.depends_on(moment) for coverage in self._coverages[: len(self.lengths[1])]
        )

    def longest_wait(self) -> int:
        """The longest time after a device's last sample at which its next one is due."""
        return max([coverage.due - coverage.last for coverage in self._coverages], default=0)

    def offsets(self) -> list[int]:
        """Kafka offsets. Reading again from the smallest rebuilds this cadence."""
        return [min(coverage.offsets) for coverage in self._coverages]

    @classmethod
    def of(cls, ticks: Sequence[Samples], window: int) -> "Cadence":
        cadence = cls()
        in_order = sorted(ticks, key=lambda tick: tick.time)
        for number, own in groupby(in_order, lambda tick: tick.time // window):
            cadence = cadence.after((number * window, (number + 1) * window), list(own), ())
        return cadence

    def coverage_of(self, device: DeviceKey) -> Coverage:
        return self._coverages[self._grouping.places[device]]

    def after(
        self, span: Span, ticks: Sequence[Samples], records: Sequence[Assignment]
    ) -> "Cadence":
        """The cadence once this window, with these ticks and records, has passed."""
        if times := self._grouping.times_in(ticks):
            pairs = zip(self._coverages, times, strict=True)
            current = [_coverage(old, span, (t, t), records, ticks[0].offset) for old, t in pairs]
            return Cadence(self._grouping, current)

        old_places, sampled = self._grouping.places, _first_and_last(ticks)
        groups: dict[tuple[int | None, Span | None], int] = {}
        places = {
            device: groups.setdefault((old_places.get(device), own), len(groups))
            for device, own in sampled.items()
        }
        for device, place in old_places.items():
            if device not in sampled and span[1] - self._coverages[place].last <= LONGEST_INTERVAL:
                places[device] = groups.setdefault((place, None), len(groups))
        offset = min([tick.offset for tick in ticks], default=0)
        current, silent = [], []
        for old, own in groups:
            earlier = None if old is None else self._coverages[old]
            if own:
                current.append(_coverage(earlier, span, own, records, offset))
            elif earlier:
                silent.append(earlier)
        is_plain = len(ticks) == 1 and len(ticks[0].schema.held) == len(places) and not silent
        return Cadence(_Grouping(places, ticks[0].schema if is_plain else None), current, silent)


def _first_and_last(ticks: Sequence[Samples]) -> dict[DeviceKey, Span]:
    spans: dict[DeviceKey, Span] = {}
    for tick in ticks:
        times, lines = tick.times, tick.schema.lines
        for line in tick.schema.held:
            device = lines[line].device
            time, known = times[line], spans.get(device)
            spans[device] = (min(known[0], time), max(known[1], time)) if known else (time, time)
    return spans


def _coverage(
    earlier: Coverage | None, span: Span, times: Span, records: Sequence[Assignment], offset: int
) -> Coverage:
    (start, end), (first, last) = span, times
    if earlier is None or not 0 < first - earlier.last <= LONGEST_INTERVAL:
        return Coverage(start, end, last, last, records, (), (offset,))
    spacings = (*earlier.spacings[1 - _SPACINGS :], first - earlier.last)
    offsets = (*earlier.offsets[1 - _REMEMBERED :], offset)
    interval = sorted(spacings)[(len(spacings) - 1) // 2]
    # If a host has just slowed to one sample a window, do not wait for the median to follow.
    due = last + int(max(interval, min(spacings[-1], end - start)) * _DUE_WITHIN)
    coverage = Coverage(start, end, last, due, records, spacings, offsets)
    if spacings[-1] > interval * _GAP and first > earlier.due:
        coverage.since = max(earlier.end, start - _beyond(span, interval))
        return coverage
    coverage.since = earlier.end
    coverage.previous = Coverage(
        earlier.since, earlier.end, earlier.last, earlier.due, earlier.records
    )
    if not earlier.spacings:
        coverage.backfill = earlier.since - _beyond(span, interval), earlier.since
        coverage.missed = earlier.last - interval
    return coverage


def _beyond(window: Span, interval: int) -> int:
    """How much longer the interval is than the window.

    Whole seconds keep jitter from shortening a gap.
    """
    return max(0, round(interval, -9) - (window[1] - window[0]))


def _earliest(coverage: Coverage) -> int:
    if coverage.backfill:
        return min(coverage.missed, coverage.backfill[0])
    return coverage.previous.last if coverage.previous else coverage.since
