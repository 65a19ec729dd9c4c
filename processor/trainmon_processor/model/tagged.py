"""Records that name their format and its version, as in `"format": "bundle/1"`."""

import re
from collections.abc import Callable
from typing import Any, get_args

import msgspec

from trainmon_agent.versions import LaterFormat


class _Tagged(msgspec.Struct):
    format: str


def decode_tagged(
    place: str, record: bytes, kind: Any, decode: Callable[..., Any] = msgspec.json.decode
) -> Any:
    """Raises ValueError if the record is damaged, and LaterFormat if a later release wrote it.

    A damaged record can be skipped, but the other holds real data, and results would be wrong
    without it.
    """
    try:
        try:
            return decode(record, type=kind)
        except msgspec.ValidationError:
            theirs = decode(record, type=_Tagged).format
            ours = (own.__struct_config__.tag for own in get_args(kind) or [kind])
            for tag in filter(None, ours):
                if theirs != tag and re.fullmatch(rf"{tag.partition('/')[0]}/[0-9]{{1,9}}", theirs):
                    raise LaterFormat(place, theirs, tag) from None
            raise
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
