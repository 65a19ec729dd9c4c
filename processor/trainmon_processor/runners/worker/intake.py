"""Parses a record into samples, and refuses the lines that are malformed or exceed a limit."""

from array import array
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Sequence
from itertools import filterfalse
from typing import Any, NamedTuple

import msgspec

from trainmon_agent.times import SECOND
from trainmon_processor.config import Limits
from trainmon_processor.model.assignments import HostKey
from trainmon_processor.rollup.reader import SampleReader
from trainmon_processor.rollup.samples import Samples, Schema
from trainmon_processor.stores.base import Rejected

SERIES_PERIOD = 300 * SECOND
MOST_LINES = 100_000  # of a record; millions of short, bad ones would take seconds to refuse


class Refusal(NamedTuple):
    reason: str
    text: bytes  # a line, or a whole record


Reading = tuple[list[Samples], list[Refusal]]


class Counts(Counter[str]):
    """By the names of `WORKER_COUNTS`, less `_delta`. It also keeps what was refused."""

    def __init__(self) -> None:
        super().__init__()
        self.refused: list[tuple[str, bytes | None, list[Refusal]]] = []  # with its source and key

    def refuse(self, record: Any, refusals: list[Refusal]) -> None:
        self["rejected_lines"] += sum(r.text.rstrip().count(b"\n") + 1 for r in refusals)
        self.refused.append((place_of(record), record.key, refusals))

    def reject(self, rejections: Sequence[Rejected]) -> None:
        self["rejected_points"] += sum(r.count_of_points for r in rejections)
        if refusals := [Refusal(r.reason, r.lines.rstrip(b"\n")) for r in rejections]:
            self.refused.append(("store", None, refusals))


def place_of(record: Any) -> str:
    return f"{record.topic}[{record.partition}] offset {record.offset}"


class _Series(msgspec.Struct):
    """The series that a host has sent in one period."""

    period: int
    known: "array[int]"  # their hashes in order, which take a tenth of a set's room
    schema: Schema | None = None  # the last whose series were all found among those

    def has(self, hashed: int) -> bool:
        place = bisect_left(self.known, hashed)
        return place < len(self.known) and self.known[place] == hashed


class Intake:
    """A record is checked as a whole, and line by line only if it fails."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._series: dict[HostKey, _Series] = {}
        self._reader = SampleReader()

    def read(self, value: bytes, now: int, first: int = 0, last: int = 0) -> Reading:
        """Read one record, or a host's records from the offset `first` to `last` as one."""
        limits, latest = self._limits, now + self._limits.clock_ahead.nanoseconds
        if len(value) > (most := limits.record_bytes):
            return [], [Refusal(f"the record is over limits.record_bytes ({most})", value)]
        if len(value) > MOST_LINES and value.count(b"\n") > MOST_LINES:
            return [], [Refusal(f"the record has over {MOST_LINES} lines", value)]
        reading = self._parse(value, latest, first)
        if isinstance(reading, str):
            reading = [], []
            for line in value.split(b"\n"):
                own = self._parse(line, latest, first)
                samples, refusals = ([], [Refusal(own, line)]) if isinstance(own, str) else own
                reading[0].extend(samples)
                reading[1].extend(refusals)
        for tick in reading[0]:
            tick.last_offset = last
        return reading

    def forget(self, host: HostKey) -> None:
        self._series.pop(host, None)

    def _parse(self, text: bytes, latest: int, offset: int) -> Reading | str:
        """The samples and the malformed lines, or the limit that some line exceeds."""
        most = self._limits.line_bytes
        if len(text) > most and max(map(len, text.split(b"\n"))) > most:
            return f"the line is over limits.line_bytes ({most})"
        errors: list[tuple[int, ValueError]] = []
        samples = self._reader.read(text, lambda *error: errors.append(error), offset)
        lines = text.split(b"\n") if errors else []
        refusals = [Refusal(str(error), lines[place]) for place, error in errors]
        return (samples and self._objection(samples, latest)) or (samples, refusals)

    def _objection(self, samples: list[Samples], latest: int) -> str | None:
        """Why not all of one host's samples may pass. If they may, their series are counted."""
        host, newest = samples[0].host, max([tick.time for tick in samples])
        # One sample from the far future would make all its host's real ones late.
        if newest > latest:
            seconds = self._limits.clock_ahead
            return f"the clock of {host.host} is ahead by over limits.clock_ahead ({seconds:g} s)"
        series = self._series.get(host)
        if series is None or series.period < newest // SERIES_PERIOD:
            series = self._series[host] = _Series(newest // SERIES_PERIOD, array("q"))
        if schemas := [tick.schema for tick in samples if tick.schema is not series.schema]:
            sent = {hash((schema.host, line.device)) for schema in schemas for line in schema.lines}
            new = list(filterfalse(series.has, sent))
            if len(series.known) + len(new) > (most := self._limits.series_per_host):
                return f"{host.host} has more series than limits.series_per_host ({most})"
            for hashed in new:
                insort(series.known, hashed)
            series.schema = schemas[-1]
        return None
