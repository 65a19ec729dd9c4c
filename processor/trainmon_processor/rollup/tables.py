"""Rollups in columns, which are encoded as line protocol without building a Point for each."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from io import BytesIO
from itertools import chain, compress, starmap
from operator import itemgetter
from typing import Any, NamedTuple, overload

import msgspec
import numpy as np
from numpy.typing import NDArray

from trainmon_agent.wire.lineprotocol import Point, encode_fields, encode_line, encode_series
from trainmon_processor.model.assignments import Assignment
from trainmon_processor.model.catalogue import Metric
from trainmon_processor.rollup.printing import print_lines, stored

Array = NDArray[Any]
Block = tuple[bytes | bytearray, Array]  # encoded lines, and their times


class Head(msgspec.Struct, gc=False):
    """A rollup's tags and text fields, and for a device, the pod that holds it."""

    tags: Mapping[str, str]
    texts: Mapping[str, str]
    encoded: msgspec.Raw  # the start of its line, for `print_lines`
    holder: Assignment | None = None
    left_by: Assignment | None = None  # a pod that has ended, and may have left a process on it
    has_stray_process: bool = False

    @classmethod
    def of(cls, measurement: str, tags: Mapping[str, str], texts: Mapping[str, str]) -> "Head":
        fields = encode_fields(texts) + "," if texts else ""
        start = f"{encode_series(measurement, tags)} {fields}"
        return cls(tags, texts, msgspec.Raw(start.encode()))


class Rows(NamedTuple):
    """The head, time and source window of each row of a table."""

    heads: Array
    times: Array
    windows: Array  # the places in their batch of the windows that they are from


class Table:
    """Rollups of one measurement. NaN is a field left out, and an instant counts from `times`."""

    def __init__(
        self, measurement: str, rows: Rows, columns: Mapping[Metric, Array], keep: Array
    ) -> None:
        self.measurement = measurement
        self.heads, self.times, self.windows = rows if keep.all() else (own[keep] for own in rows)
        self._metrics = list(columns)
        self._places = {metric.name: place for place, metric in enumerate(columns)}
        cells = np.array(list(columns.values())).reshape(len(columns), len(keep))
        self._cells = cells if keep.all() else cells.compress(keep, axis=1)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, name: str) -> Array:
        place = self._places.get(name)
        return np.full(len(self), np.nan) if place is None else self._cells[place]

    def points(self) -> list[Point]:
        points: list[Any] = [None] * len(self)
        for rows, metrics, cells in self._blocks():
            names, times = [metric.name for metric in metrics], self.times[rows]
            columns = (
                stored(m, own, times).tolist() for m, own in zip(metrics, cells, strict=True)
            )
            lines = zip(*columns, strict=True)
            for row, time, values in zip(rows, times.tolist(), lines, strict=True):
                head = self.heads[row]
                fields = {**head.texts, **dict(zip(names, values, strict=True))}
                points[row] = Point(self.measurement, head.tags, fields, time)
        return points

    def printed(self) -> Iterator[Block]:
        for rows, metrics, cells in self._blocks():
            heads = [head.encoded for head in self.heads[rows].tolist()]
            yield from print_lines(heads, metrics, cells, self.times[rows])

    def _blocks(self) -> Iterator[tuple[Array, list[Metric], Array]]:
        """Groups of rows that have the same fields, with those fields and their columns."""
        limits = [[2.0**63 if metric.type is int else np.inf] for metric in self._metrics]
        known = np.abs(self._cells) < limits  # what InfluxDB can hold
        patterns = np.zeros(len(self), int)
        for field in known[known.any(axis=1) & ~known.all(axis=1)]:
            patterns = 2 * patterns + field
            patterns = (np.cumsum(np.bincount(patterns) > 0) - 1)[patterns]  # numbered from 0 again
        for pattern in range(patterns.max() + 1):
            rows = np.flatnonzero(patterns == pattern)
            cells = self._cells if len(rows) == len(self) else self._cells.take(rows, axis=1)
            fields = known[:, rows[0]]
            yield rows, list(compress(self._metrics, fields)), cells[fields]


class Rollups(Sequence[Point]):
    """Tables and single points. Of two for the same series and time, the later counts."""

    def __init__(self, points: Iterable[Point] = (), tables: Iterable[Table] = ()) -> None:
        self._items: list[Table | Point] = []
        self += points
        self._items += [table for table in tables if len(table)]

    def __iadd__(self, points: Iterable[Point]) -> "Rollups":
        self._items += points._items if isinstance(points, Rollups) else points
        return self

    def __bool__(self) -> bool:
        return bool(self._items)

    def __len__(self) -> int:
        return sum(len(item) if isinstance(item, Table) else 1 for item in self._items)

    def __iter__(self) -> Iterator[Point]:
        for item in self._items:
            yield from item.points() if isinstance(item, Table) else [item]

    @overload
    def __getitem__(self, place: int) -> Point: ...
    @overload
    def __getitem__(self, place: slice) -> list[Point]: ...
    def __getitem__(self, place: int | slice) -> Point | list[Point]:
        return list(self)[place]

    def tables(self, *measurements: str) -> list[Table]:
        return [t for t in self._items if isinstance(t, Table) and t.measurement in measurements]

    def times(self) -> Array:
        times = [item.times if isinstance(item, Table) else [item.time] for item in self._items]
        return np.concatenate(times) if times else np.empty(0, np.int64)

    def keep_newest(self, count: int) -> None:
        """Drop the oldest items, so that at most `count` points remain."""
        sizes = np.cumsum([len(i) if isinstance(i, Table) else 1 for i in reversed(self._items)])
        del self._items[: np.count_nonzero(sizes > count)]

    def split(self, measurements: Container[str]) -> tuple["Rollups", "Rollups"]:
        """The rollups of these measurements, and all the others."""
        chosen, others = Rollups(), Rollups()
        for item in self._items:
            (chosen if item.measurement in measurements else others)._items.append(item)
        return chosen, others

    def encode(self) -> bytes:
        """As line protocol, in order of time."""
        pieces = chain.from_iterable(starmap(_by_time, self._printed()))
        return b"".join([lines for lines, _ in sorted(pieces, key=itemgetter(1))])

    def batches(self, size: int) -> Iterator[bytes]:
        """As line protocol, about `size` bytes at a time, so that the whole is never in memory."""
        batch = BytesIO()
        for lines, _ in self._printed():
            batch.write(lines)
            if batch.tell() >= size:
                yield batch.getvalue()
                batch = BytesIO()
        if batch.tell():
            yield batch.getvalue()

    def _printed(self) -> Iterator[Block]:
        for item in self._items:
            if isinstance(item, Table):
                yield from item.printed()
            elif line := encode_line(item):
                yield line.encode(), np.array([item.time])


def _by_time(lines: bytes | bytearray, times: Array) -> Iterable[tuple[bytes | bytearray, int]]:
    """A block of lines in pieces that each have one time."""
    if (times == times[0]).all():
        return [(lines, int(times[0]))]
    return zip(BytesIO(lines), times.tolist(), strict=True)
