"""Samples in memory: a schema that repeats from tick to tick, and each tick's packed numbers."""

import struct
import sys
from array import array
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import NamedTuple, TypeVar

import msgspec

from trainmon_agent.versions import VERSION_TAG, describe_later
from trainmon_agent.wire.catalogue import GPU, MEASUREMENTS, NIC, POD, Combine, Measurement
from trainmon_agent.wire.lineprotocol import Point, Value
from trainmon_processor.model.assignments import HostKey

ROLLED_UP = {kind.name: kind for kind in MEASUREMENTS}
COUNTERS = {
    kind: tuple(name for name, field in kind.fields.items() if field.combine is Combine.RATE)
    for kind in MEASUREMENTS
}
_KEPT_TAGS = {kind: {"cluster", "host", *kind.identity, *kind.labels} for kind in MEASUREMENTS}
# `struct` codes of eight bytes each. Counters stay whole, since they pass 2**53.
FLOAT, SIGNED, UNSIGNED = "d", "q", "Q"
_HELD = GPU, NIC, POD
NO_TEXTS: Mapping[str, str] = {}
_MOST_SHARED_BYTES = 16 * 2**10
Shared = TypeVar("Shared")


class DeviceKey(NamedTuple):
    """One of a host's series: a GPU, port, disk, filesystem, pod or the node itself."""

    measurement: str
    identity: tuple[str, ...]


_device_key = lru_cache(maxsize=1024)(DeviceKey)  # most are the same on every host


class Layout:
    """The names of a line's numbers, and how each is packed. Unknown names are never read."""

    def __init__(self, kind: Measurement, names: tuple[str, ...], codes: str) -> None:
        self.kind = kind
        self.codes = codes
        self.places = {name: place for place, name in enumerate(names) if name in kind.fields}
        self.counters = frozenset(names).intersection(COUNTERS[kind])


layout_of = lru_cache(maxsize=4096)(Layout)


@lru_cache(maxsize=256)
def _interned(value: Shared) -> Shared:
    return value


# Picks items as a tuple, however few. Similar hosts share one, which then stays in the CPU's cache.
picker = lru_cache(maxsize=256)(partial(itemgetter, 0, 0))


def shared(value: Shared) -> Shared:
    """Intern a value, so that similar hosts share one copy. Large ones are not kept."""
    return _interned(value) if sys.getsizeof(value) <= _MOST_SHARED_BYTES else value


class Line(msgspec.Struct, gc=False):
    """A sample without its numbers and time."""

    device: DeviceKey
    tags: Mapping[str, str]  # those that rollups keep
    layout: Layout
    texts: Mapping[str, str]


class Schema:
    """The series, fields and texts of a host's tick, which are usually the same at every tick."""

    def __init__(self, host: HostKey, lines: Sequence[Line]) -> None:
        self.host = host
        self.lines = lines
        self.kinds = shared(frozenset(line.layout.kind for line in lines))
        # The lines of the devices whose time counts for a pod.
        self.held = shared(tuple(n for n, line in enumerate(lines) if line.layout.kind in _HELD))
        self.pack = _packer("".join([line.layout.codes for line in lines])).pack


@lru_cache(maxsize=1024)
def _packer(codes: str) -> struct.Struct:
    return struct.Struct(codes)


class Samples(msgspec.Struct, gc=False):
    """A schema with its numbers and times: one sample, or one host's whole tick."""

    schema: Schema
    numbers: bytes
    times: "array[int]"  # of each line
    earliest: int
    time: int  # the latest
    offset: int = 0  # of the Kafka record that they came in
    last_offset: int = 0  # of the last record, if they came in several

    @property
    def host(self) -> HostKey:
        return self.schema.host

    @property
    def reached(self) -> int:
        """The offset of the last record that they came in."""
        return self.last_offset or self.offset

    def points(self) -> Iterator[Point]:
        position = 0
        for line, time in zip(self.schema.lines, self.times, strict=True):
            layout = line.layout
            numbers = struct.unpack_from(layout.codes, self.numbers, position)
            position += 8 * len(numbers)
            fields = {name: numbers[place] for name, place in layout.places.items()}
            yield Point(layout.kind.name, line.tags, {**fields, **line.texts}, time)

    def one_by_one(self) -> Iterator["Samples"]:
        for sample in filter(None, (to_sample(point, self.offset) for point in self.points())):
            sample.last_offset = self.last_offset
            yield sample


def identify(
    kind: Measurement, tags: Mapping[str, str]
) -> tuple[HostKey, DeviceKey, Mapping[str, str]]:
    """A series' host, device and the tags that rollups keep. Raises ValueError."""
    if tags.get(VERSION_TAG, "1") != "1":
        raise ValueError(describe_later(f"version {tags[VERSION_TAG][:20]}", "1"))
    try:
        host = HostKey(tags.get("cluster", ""), tags["host"])
        device = _device_key(kind.name, tuple([tags[tag] for tag in kind.identity]))
    except KeyError as error:
        raise ValueError(f"{kind.name} has no {error.args[0]} tag") from None
    if not tags.keys() <= _KEPT_TAGS[kind]:
        tags = {tag: value for tag, value in tags.items() if tag in _KEPT_TAGS[kind]}
    return host, device, tags


def check_field(kind: Measurement, name: str, value: Value) -> None:
    is_text = kind.fields[name].type is str
    if isinstance(value, str) != is_text:
        raise ValueError(f"{name} must be {'text' if is_text else 'a number'}")
    # A gauge is held as a float, in which 2**64 - 1, a tool's "not available", rounds up.
    if not isinstance(value, str) and abs(value) >= 2**64 - 2**10 * (name not in COUNTERS[kind]):
        raise ValueError(f"{name} is too large to be a reading")


def _code(counter: float) -> str:
    if isinstance(counter, float) or counter < -(2**63):
        return FLOAT
    return SIGNED if counter < 2**63 else UNSIGNED


def to_sample(point: Point, offset: int = 0) -> Samples | None:
    """The sample in `point`; None if it is not ours. Raises ValueError if it is ours but wrong."""
    kind = ROLLED_UP.get(point.measurement)
    if kind is None:
        return None
    host, device, tags = identify(kind, point.tags)
    texts, numbers = {}, {}
    for name, value in point.fields.items():
        if name in kind.fields:
            check_field(kind, name, value)
            if isinstance(value, str):
                texts[name] = value
            else:
                numbers[name] = value
    codes = [_code(value) if name in COUNTERS[kind] else FLOAT for name, value in numbers.items()]
    layout = layout_of(kind, tuple(numbers), "".join(codes))
    schema = Schema(host, [Line(device, tags, layout, texts or NO_TEXTS)])
    packed, time = schema.pack(*numbers.values()), point.time
    return Samples(schema, packed, array("q", [time]), time, time, offset)
