"""Under a memory cap, reads the largest file of each kind and shape that the limits let in.

    python -m tests.input.floods FOLDER MIB

MIB is the memory that is left to each reader; 1900 is about a cap of 2 GiB.
"""

import json
import logging
import os
import re
import resource
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from tests.input.readers import READERS, clean
from trainmon_agent import memory, textfiles
from trainmon_agent.errors import TrainmonError
from trainmon_agent.settings import yamlnodes

MIB = 2**20
XML = "<nvidia_smi_log><gpu>"
# A kind of file, what it opens with, the piece that is repeated, and what it closes with.
DENSE = [
    *(
        (name, opening, piece, closing)
        for name, key in (("tasks.jsonl", "task"), ("pods.json", "items"), ("squeue.json", "jobs"))
        for opening, piece, closing in (
            (f'{{"{key}": "', "a", '"}'),
            (f'{{"{key}": "\N{ROCKET}', "a", '"}'),
            (f'{{"{key}": [', "{},", "{}]}"),
            (f'{{"{key}": [', "10,", "0]}"),
        )
    ),
    ("tasks.jsonl", "[", '"",', '""]'),
    ("tasks.jsonl", '{"task":"', "a", '","pod":"p","host":"n1","start":"2026-03-01T08:00Z"}'),
    ("tasks.csv", "task,host,", "ab,", "\n"),
    ("tasks.csv", "task,host,start\n", "a,b,1772352000\n", ""),
    ("tasks.yaml", "- {", "a,", "a}"),
    ("agent.yaml", "tags: [", "a,", "a]"),
    ("sacct.txt", "JobID|State|Start|NodeList\n", "1|\n", ""),
    ("report.xml", XML, "<a/>", "</gpu></nvidia_smi_log>"),
    ("report.xml", XML, '<a b=""/>', "</gpu></nvidia_smi_log>"),
    ("query-gpu.csv", "index,power.draw\n", "0,1\n", ""),
    ("dmon.txt", "# gpu pwr\n", "0 1\n", ""),
]


def shapes():
    yield from DENSE
    for name in sorted(READERS.keys() - {"samples.lp"}):  # which is sorted on disk
        text = clean(name).read_text("utf-8")
        yield name, "", text, ""
        yield name, text, re.findall(r".*\w.*\n", text)[-1], ""


def write(path, shape, copies):
    opening, piece, closing = shape
    with path.open("w", encoding="utf-8") as file:
        file.write(opening)
        for done in range(0, copies, 10_000):
            file.write(piece * min(10_000, copies - done))
        file.write(closing)


def estimate(path):
    """The most memory that its reader asks to have room for."""
    asked = []

    def note(_, needed):
        asked.append(needed)

    with patch.object(memory, "check_room", note), patch.object(yamlnodes, "check_room", note):
        text = textfiles.read_text(path)
        if path.suffix == ".yaml":
            with suppress(TrainmonError):
                yamlnodes.compose(path, text)
    return max(asked)


def outcome(path, room):
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + room,) * 2)
    try:
        READERS[path.name](path)
    except TrainmonError as error:
        return "refused" if "MiB of memory" in str(error) else "read"
    except MemoryError:
        return "ran out of memory"
    return "read"


def main(folder, room, every=1):
    logging.disable()
    for name, *shape in list(shapes())[::every]:
        path, some = folder / name, 1 + 5000 // len(shape[1])
        write(path, shape, some)
        # The pieces that are held while it is judged count against the room too.
        write(path, shape, int(0.85 * room / estimate(path) * some))
        if not os.fork():
            print(json.dumps([name, shape[1][:20], outcome(path, room)]), flush=True)
            os._exit(0)
        assert os.wait()[1] == 0, (name, shape)
        path.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) * MIB, *map(int, sys.argv[3:]))
