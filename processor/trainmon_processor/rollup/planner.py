"""Reuses a host's plan from window to window, until its series or assignments change."""

from array import array
from collections.abc import Sequence

from trainmon_agent.times import SECOND
from trainmon_processor.model.assignments import Assignment, Assignments, HostKey, Span
from trainmon_processor.model.nodes import Card
from trainmon_processor.rollup.bindings import fixed_numbers
from trainmon_processor.rollup.cadence import Cadence
from trainmon_processor.rollup.join import Join
from trainmon_processor.rollup.plan import Plan
from trainmon_processor.rollup.samples import Samples, shared
from trainmon_processor.rollup.series_index import LONGEST_PAIR, SeriesIndex, are_in_order

# For this long after a pod ends, a process on its GPU is still attributed to it.
_LEFTOVERS_SOUGHT = 7 * 86400 * SECOND


class Planner:
    """Makes one host's plans, and reuses the last one while it is still valid."""

    def __init__(self, host: HostKey) -> None:
        self._host = host
        self._plan: Plan | None = None
        self._made_for: object = None
        self._compared: Sequence[tuple[int, int]] = ()  # pairs of places among the times
        self._outcomes: list[bool] = []
        self._numbers: object = None

    @property
    def cards(self) -> tuple[Card, ...]:
        """Those of its last window."""
        return self._plan.cards if self._plan else ()

    def plan(
        self,
        span: Span,
        ticks: Sequence[Samples],
        assignments: Assignments,
        cadence: Cadence,
    ) -> tuple[Plan, Sequence[Samples], "array[int]"]:
        """The plan for a window, with the ticks that it indexes and the times of their lines."""
        start, end = span
        times, schemas, since = array("q"), [], min(start, cadence.span[0])
        for tick in ticks:
            times += tick.times
            schemas.append(tick.schema)
            if tick.earliest < since:
                since = tick.earliest
        records = assignments.on_host(self._host, since, max(end, cadence.span[1]))
        positions = _cache_key(span, ticks, records, cadence)
        situation = schemas, are_in_order(ticks), records, positions, cadence.lengths
        if (
            self._plan
            and situation == self._made_for
            and self._compare(times) == self._outcomes
            and (self._numbers is None or self._numbers == fixed_numbers(ticks))
        ):
            return self._plan, ticks, times

        series_index = SeriesIndex(ticks, start)
        recent = assignments.on_host(self._host, start - _LEFTOVERS_SOUGHT, start)
        ended = [record for record in recent if record.end is not None and record.end <= start]
        old_heads = self._plan.view_heads if self._plan else ()
        join = Join(self._host, span, series_index, records, ended, cadence, old_heads)
        plan = Plan(join, series_index)
        self._plan, self._made_for = plan, None
        if times and positions is not None and not series_index.has_repeats:
            self._made_for = situation
            self._compared = shared(tuple(series_index.compared))
            self._outcomes = self._compare(times)
            self._numbers = join.knowledge.numbers_used
        return plan, series_index.ticks, _times(series_index.ticks)

    def _compare(self, times: "array[int]") -> list[bool]:
        return [times[first] < times[second] for first, second in self._compared]


def _times(ticks: Sequence[Samples]) -> "array[int]":
    times = array("q")
    for tick in ticks:
        times += tick.times
    return times


def _cache_key(
    span: Span, ticks: Sequence[Samples], records: Sequence[Assignment], cadence: Cadence
) -> object:
    """The cache key: each tick's position relative to the window and to assignment boundaries.

    None if a boundary falls inside a tick or the window, since such a plan cannot be reused.
    """
    start, end = span
    moments = [start - LONGEST_PAIR, start]
    for record in records:
        for moment in (record.start,) if record.end is None else (record.start, record.end):
            if cadence.depends_on(moment):
                return None
            moments.append(moment)
    positions = []
    for moment in moments:
        if start < moment < end:
            return None
        positions.append(moment <= start)
        for tick in ticks:
            if tick.earliest < moment <= tick.time:
                return None
            positions.append(moment <= tick.earliest)
    return positions
