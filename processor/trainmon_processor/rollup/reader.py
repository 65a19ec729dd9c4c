"""Line protocol to samples, a host's whole tick at a time.

A tick repeats the series, field names and texts of the one before. So those are only compared,
and all its numbers are decoded in one call. Whatever is not plain enough for that, such as a
boolean or a digit in a field's name, is read line by line, with the same result.
"""

import re
import string
import struct
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from io import BytesIO
from itertools import islice
from typing import Annotated
from weakref import WeakValueDictionary

import msgspec
import numpy as np

from trainmon_agent.times import LAST_INSTANT
from trainmon_agent.wire.catalogue import Measurement
from trainmon_agent.wire.lineprotocol import decode_line, decode_series
from trainmon_processor.rollup.samples import (
    COUNTERS,
    FLOAT,
    NO_TEXTS,
    ROLLED_UP,
    SIGNED,
    Layout,
    Line,
    Samples,
    Schema,
    check_field,
    identify,
    layout_of,
    shared,
    to_sample,
)

OnError = Callable[[int, ValueError], None]  # is given the line's place, from 0

_Whole = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Fraction = Annotated[float, msgspec.Meta(gt=-(2.0**64), lt=2.0**64)]
_decode_numbers = msgspec.json.Decoder(list[_Whole | _Fraction]).decode
_decode_times = msgspec.json.Decoder(
    list[Annotated[int, msgspec.Meta(ge=0, le=LAST_INSTANT)]]
).decode

_OURS = tuple(f"{name},".encode() for name in ROLLED_UP)
# A job's figures have exponents, and its errors quotes. They must not slow the rest of the tick.
_USUALLY_PLAIN = tuple(name for name in _OURS if not name.startswith(b"raw_job_"))
_TEXT = b'-0"'  # stands for a quoted text; with the sign, it cannot continue a number
_NUMERALS = b"0123456789.-"
# These two make the fields a JSON list. What may stand beside a number is kept as white space, so
# that a numeral in a name or after a suffix makes the list invalid.
_OF_NAMES = string.ascii_lowercase.replace("i", "_").encode()
_BLANKED = bytes.maketrans(b'=i"', b"\t  ")
_TAB, _MINUS = (np.array(ord(sign), np.uint8) for sign in "\t-")  # NumPy is quicker with its own
_EXPONENT = re.compile(rb"=(-?[0-9]{1,20}(?:\.[0-9]{1,20})?e[-+][0-9]{2})(?=,|\Z)")
_PLAIN_FIELD = re.compile(r'([a-z_]+)=(?:(")|(i?))')


class _TextSchema(Schema):
    """A schema with the text that it was parsed from, to compare with the next tick's."""

    skeleton: bytes  # the text of its fields, without their numbers
    quoted: list[bytes]


class SampleReader:
    """Parses line protocol, and caches each host's schema between ticks."""

    def __init__(self) -> None:
        # Keyed by the 64-bit hash of a tick's series, whose text would take kilobytes a host. A
        # schema stays cached while any window holds samples of it.
        self._schemas: WeakValueDictionary[int, _TextSchema] = WeakValueDictionary()

    def read(self, text: bytes, on_error: OnError, offset: int = 0) -> list[Samples]:
        """Parse lines into samples. It is fastest when the lines are one host's tick."""
        if tick := self._read_whole(text, offset):
            return [tick]
        lines = dict(enumerate(text.split(b"\n")))
        ours = {place: line for place, line in lines.items() if line.startswith(_USUALLY_PLAIN)}
        if len(ours) < sum(map(bool, lines.values())) and (
            tick := self._read_whole(b"\n".join(ours.values()), offset)
        ):
            others = {place: line for place, line in lines.items() if place not in ours}
            return [tick, *self._read_each(others, on_error, offset)]
        return list(self._read_each(lines, on_error, offset))

    def _read_each(self, lines: dict[int, bytes], on_error: OnError, at: int) -> Iterator[Samples]:
        for place, line in lines.items():
            try:
                if (sample := self._read_whole(line, at)) or (
                    (point := decode_line(line.decode(errors="surrogateescape")))
                    and (sample := to_sample(point, at))
                ):
                    yield sample
            except ValueError as error:
                on_error(place, error)

    def _read_whole(self, text: bytes, offset: int) -> Samples | None:
        """The fast path. Returns None unless every line is a plain sample of the same host."""
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n")
        quoted: list[bytes] = []
        if b'"' in text:
            pieces = text.split(b'"')
            if len(pieces) % 2 == 0:
                return None
            text, quoted = _TEXT.join(pieces[::2]), pieces[1::2]
        series, bodies, stamps = [], [], []
        # These search with memchr, where `split` and `rsplit` go byte by byte.
        for line in BytesIO(text.rstrip(b"\n")):
            rest, _, stamp = line.rpartition(b" ")
            own_series, _, own_body = rest.rpartition(b" ")
            series.append(own_series)
            bodies.append(own_body)
            stamps.append(stamp)
        body, instants = b",\n".join(bodies), b"".join(stamps)
        try:
            if not instants.replace(b"\n", b"").isdigit():
                return None
            try:
                numbers = _numbers_in(body)
            except ValueError:
                numbers = _numbers_in(body := _EXPONENT.sub(_written_out, body))
            times = _decode_times(b"[%b]" % instants.replace(b"\n", b","))
            key, skeleton = hash(b"\n".join(series)), body.translate(None, _NUMERALS)
            schema = self._schemas.get(key)
            packed = _fill(schema, skeleton, quoted, numbers)
            if schema is None or packed is None:
                schema = _learn(series, skeleton, quoted, numbers)
                packed, self._schemas[key] = schema.pack(*numbers), schema
        except (ValueError, struct.error):  # msgspec's errors are of the first kind
            return None
        return Samples(schema, packed, array("q", times), min(times), max(times), offset)


def _numbers_in(body: bytes) -> list[float]:
    """Raises ValueError unless a number follows each equals sign, and none stands elsewhere."""
    text = b"[%b ]" % body.translate(_BLANKED, _OF_NAMES)
    codes = np.frombuffer(text, np.uint8)
    if np.count_nonzero((codes[:-1] == _TAB) & (codes[1:] < _MINUS)):
        raise ValueError
    return _decode_numbers(text)


def _written_out(number: re.Match[bytes]) -> bytes:
    """The same float with no exponent. An idle card's activity can be 3.9e-12."""
    return b"=" + np.format_float_positional(float(number[1]), trim="0").encode()


def _fill(
    schema: _TextSchema | None, skeleton: bytes, quoted: list[bytes], numbers: Sequence[float]
) -> bytes | None:
    """Pack the numbers with a cached schema, or return None if that schema no longer fits."""
    if schema is None or schema.skeleton != skeleton or schema.quoted != quoted:
        return None
    try:
        return schema.pack(*numbers)
    except struct.error:  # a counter has a fraction this time
        return None


def _learn(
    series: Sequence[bytes], skeleton: bytes, quoted: list[bytes], numbers: Sequence[float]
) -> _TextSchema:
    """Build the schema of a tick. Raises ValueError if the tick needs the full parser."""
    texts_left, types_left = iter(quoted), map(type, numbers)
    hosts, lines = set(), []
    for own_series, own_skeleton in zip(series, skeleton.split(b",\n"), strict=True):
        if not own_series.startswith(_OURS) or b'"' in own_series:
            raise ValueError
        measurement, all_tags = decode_series(own_series.decode())
        kind = ROLLED_UP[measurement]
        host, device, tags = identify(kind, all_tags)
        types = tuple(islice(types_left, own_skeleton.count(b"=")))
        layout, text_names = _fields_of(kind, own_skeleton, types)
        texts = {}
        for name in text_names:
            text = next(texts_left).decode()
            if "\\" in text or "\n" in text:
                raise ValueError
            if name in kind.fields:
                texts[name] = text
        hosts.add(host)
        lines.append(Line(device, tags, layout, texts or NO_TEXTS))
    (host,) = hosts
    schema = _TextSchema(host, lines)
    schema.skeleton, schema.quoted = shared(skeleton), quoted
    return schema


@lru_cache(maxsize=1024)
def _fields_of(
    kind: Measurement, skeleton: bytes, types: tuple[type, ...]
) -> tuple[Layout, list[str]]:
    """A line's layout, and the names of its texts."""
    codes: dict[str, str] = {}
    text_names = []
    for field, number in zip(skeleton.decode().split(","), types, strict=True):
        match = _PLAIN_FIELD.fullmatch(field)
        if not match or not codes.keys().isdisjoint((match[1], f'{match[1]}"')):
            raise ValueError
        name, quote, suffix = match.groups("")
        if name in kind.fields:
            check_field(kind, name, "" if quote else 0)
        text_names += [name] * len(quote)
        # Packing as a whole number is also what refuses `1.5i`.
        is_whole = suffix or (number is int and name in COUNTERS[kind])
        codes[name + quote] = SIGNED if is_whole else FLOAT
    return layout_of(kind, tuple(codes), "".join(codes.values())), text_names
