"""Bundles: the records of the parts topic. Each has many parts, and names their fields once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np

from trainmon_processor.model.catalogue import TOTALS
from trainmon_processor.model.tagged import decode_tagged
from trainmon_processor.rollup.parts import FEATURE_TYPE, FEATURES, Part, partition_of
from trainmon_processor.rollup.roll_call import RollCall
from trainmon_processor.rollup.totals import repacked

MOST_BYTES = 900_000  # under the brokers' default limit of 1 MiB
_HOSTS_IN_A_CALL = 100  # so that a record can be split between calls
_FEATURE_BYTES = np.dtype(FEATURE_TYPE).itemsize


class Fields(msgspec.Struct, rename=lambda name: name.replace("features", "signs")):
    """The names of the numbers in each part, in the writer's order."""

    totals: tuple[str, ...]
    host_features: tuple[str, ...]
    gpu_features: tuple[str, ...]
    nic_features: tuple[str, ...]


class Bundle(msgspec.Struct, tag_field="format", tag="bundle/1"):
    fields: Fields
    parts: list[Part]
    silences: list[object] = []  # unused, but workers of 0.1.0 refuse a bundle without it
    calls: list[RollCall] = []


_OURS, _NO_FIELDS = Fields(tuple(TOTALS), *FEATURES), Fields((), (), (), ())
_FEATURE_KEYS = Fields.__struct_fields__[1:]


def encode_bundles(
    parts: Iterable[Part], calls: Iterable[RollCall] = (), partitions: int = 1
) -> Iterator[tuple[int, bytes]]:
    """The records, each with its partition. A part goes by its task, and a roll call to 0."""
    items: dict[int, list[Part | RollCall]] = defaultdict(list)
    for part in parts:
        items[partition_of(part.task, partitions)].append(part)
    for call in calls:
        for first in range(0, len(call.heard) or 1, _HOSTS_IN_A_CALL):
            heard = call.heard[first : first + _HOSTS_IN_A_CALL]
            items[0].append(RollCall(call.partition, 0 if first else call.listened, heard))
    return ((number, record) for number, own in items.items() for record in _records(own))


def _records(items: list[Part | RollCall]) -> list[bytes]:
    parts = [item for item in items if isinstance(item, Part)]
    calls = [item for item in items if isinstance(item, RollCall)]
    record = msgspec.msgpack.encode(Bundle(_OURS if parts else _NO_FIELDS, parts, calls=calls))
    if len(record) > MOST_BYTES and (half := len(items) // 2):
        return _records(items[:half]) + _records(items[half:])
    return [record]


def decode_bundle(record: bytes) -> Bundle:
    """Decode any release's bundle into this release's fields. Raises ValueError or LaterFormat."""
    bundle: Bundle = decode_tagged("a bundle of parts", record, Bundle, msgspec.msgpack.decode)
    theirs, is_foreign = bundle.fields, bundle.fields != _OURS
    for part in bundle.parts:
        part.totals = repacked(part.totals, theirs.totals) if is_foreign else part.totals
        fits = len(part.totals) == 16 * len(TOTALS)
        devices = (names.count("\n") + bool(names) for names in (part.gpus, part.nics))
        for key, ours, rows in zip(_FEATURE_KEYS, FEATURES, (1, *devices), strict=True):
            if is_foreign:
                packed, names = getattr(part, key), getattr(theirs, key)
                setattr(part, key, _rearranged(packed, rows, names, ours))
            fits &= len(getattr(part, key)) == rows * len(ours) * _FEATURE_BYTES
        if not fits:
            raise ValueError("a part's numbers do not match its fields")
        if not 0 <= part.window <= part.newest < 2**63:
            raise ValueError("a part's times are out of range")
    for call in bundle.calls:
        times = [number for own in call.heard for number in (own.time, own.interval)]
        if not (0 <= call.listened < 2**32 and all(0 <= time < 2**63 for time in times)):
            raise ValueError("a roll call's times are out of range")
    return bundle


def _rearranged(packed: bytes, rows: int, theirs: Sequence[str], ours: Sequence[str]) -> bytes:
    columns = np.frombuffer(packed, FEATURE_TYPE).reshape(rows, len(theirs)).T
    given, unknown = dict(zip(theirs, columns, strict=True)), np.full(rows, np.nan)
    return np.array([given.get(name, unknown) for name in ours], FEATURE_TYPE).T.tobytes()
