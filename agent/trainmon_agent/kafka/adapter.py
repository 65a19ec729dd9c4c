"""The only code that reaches past kafka-python's public interface.

Its version is pinned for this reason. After an upgrade, run the end-to-end tests and `make faults`.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kafka import codec
from kafka.record import default_records


def set_gzip_decoder(decompress: Callable[[bytes], bytes]) -> None:
    """Replace the decoder of every consumer in this process. There is no setting for it."""
    default_records.gzip_decode = decompress


def read_zstd_with_cramjam() -> None:
    """For every consumer in this process. Snappy needs cramjam anyway, and `zstandard` is 24 MB."""
    from cramjam import zstd

    default_records.zstd_decode = lambda packed: bytes(zstd.decompress(packed))
    codec.has_zstd = lambda: True


@contextmanager
def bootstrap_failures() -> Iterator[list[str]]:
    """Collect why connections fail. The library only logs that, and then raises a timeout."""
    logger, handler = logging.getLogger("kafka.net.manager"), _Causes()
    logger.setLevel(logging.WARNING)
    logger.propagate = False
    if not logger.handlers:
        logger.addHandler(logging.NullHandler())
    logger.addHandler(handler)
    try:
        yield handler.causes
    finally:
        logger.removeHandler(handler)


class _Causes(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.causes: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection"):
            self.causes += (str(a) for a in record.args or () if isinstance(a, Exception))
