"""Refuses input that would not fit in memory, before any of it is parsed.

Parsed text takes from 5 to 100 times its size, by how many values it has. No fixed size is both
safe in a small container and enough for a long log, so the limit follows the memory at hand.
"""

import os
import re
import resource
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from trainmon_agent.errors import TrainmonError

MOST_LINES = 4_000_000  # of a file that is read whole
# What the costliest reader takes of memory. tests/input/test_limits.py holds them to it.
_COPIES_OF_TEXT, _LINE_BYTES, _VALUE_BYTES = 8, 600, 300
_MIB = 2**20
_ALWAYS_FITS = 16 * _MIB
_SEPARATORS = b",;|\t\n\r=[{<"
_CLASSES = bytes(
    ord(",") if byte in _SEPARATORS else byte if byte == ord(" ") else ord("w")
    for byte in range(256)
)


def count_values(data: bytes) -> int:
    """About how many cells, words, elements and lines it has, whatever its format."""
    classes = data.translate(_CLASSES, delete=b"\0")  # Half of UTF-16's bytes are zeros.
    return classes.count(b",") + classes.count(b" w") - classes.count(b", w")


def check_room_for_text(path: Path, pieces: Sequence[bytes]) -> None:
    lines = max(sum(piece.count(end) for piece in pieces) for end in (b"\n", b"\r"))
    if lines > MOST_LINES:
        raise TrainmonError(f"{path}: has more than {MOST_LINES:,} lines; split it")
    text_bytes = sum(map(len, pieces)) * max(map(_character_width, pieces), default=1)
    values = sum(map(count_values, pieces))
    check_room(path, _COPIES_OF_TEXT * text_bytes + _LINE_BYTES * lines + _VALUE_BYTES * values)


def _character_width(data: bytes) -> int:
    """Python stores every character of a text in as many bytes as its widest needs."""
    return 1 if data.isascii() else 4 if re.search(rb"[\xf0-\xff]", data) else 2


def check_room(path: Path, needed_bytes: int) -> None:
    if needed_bytes > _ALWAYS_FITS and needed_bytes > (room := room_in_memory()):
        raise TrainmonError(
            f"{path}: reading it may take {needed_bytes // _MIB:,} MiB of memory, and only "
            f"{max(0, room) // _MIB:,} MiB is left; split it, or allow trainmon more memory"
        )


def room_in_memory(root: Path = Path("/")) -> int:
    """The bytes that this process can still take, under its ulimits, its cgroups and the RAM."""
    page = resource.getpagesize()
    mapped = resident = 0
    with suppress(OSError):
        pages = (root / "proc/self/statm").read_text().split()
        mapped, resident = int(pages[0]) * page, int(pages[1]) * page
    ulimits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    physical = min([os.sysconf("SC_PHYS_PAGES") * page, *cgroup_memory_limits(root)])
    virtual = [limit - mapped for limit in ulimits if limit != resource.RLIM_INFINITY]
    return min([physical - resident, *virtual])


def cgroup_memory_limits(root: Path) -> Iterator[int]:
    files = {"": "memory.max", "memory": "memory.limit_in_bytes"}
    return (int(text) for text in cgroup_settings(root, files) if text.isdecimal())  # or "max"


def cgroup_settings(root: Path, files: Mapping[str, str]) -> Iterator[str]:
    """A file's text in this process's cgroup and in each above it.

    `files` has its name by the controller of version 1, and under "" for version 2.
    """
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            file, own = files.get(controllers), Path(name.lstrip("/"))
            for group in (own, *own.parents) if file else ():
                with suppress(OSError):
                    yield (root / f"sys/fs/cgroup/{controllers}/{group}/{file}").read_text().strip()
