"""Every kind of file gives the same result however it was saved, or says why it cannot."""

import csv
import gzip
import io
import json

import pytest

from tests.helpers import MIB, SECOND, agent, assert_has, decode, trainmon
from tests.input.readers import READERS, clean
from trainmon_agent.errors import TrainmonError
from trainmon_agent.textfiles import read_lines, read_text

MARCH_14 = 1773475200 * SECOND  # 08:00 UTC
TITLE_BAR = "\x1b]0;u1@login: ~\x07"


def each_line(text, pattern):
    return "".join(pattern.format(line) for line in text.splitlines())


SAVINGS = {
    "bom and crlf": lambda t: t.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda t: t.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a bom": lambda t: t.encode("utf-16-le"),
    "gb18030": lambda t: t.encode("gb18030"),
    "gzipped utf-16": lambda t: gzip.compress(t.encode("utf-16")),
    "empty rows": lambda t: "\n" * 30 + each_line(t, "{}\n\n"),
    "trailing spaces": lambda t: each_line(t, "{} \n"),
    "no last newline": lambda t: t.rstrip("\n"),
    "colours": lambda t: each_line(t, "\x1b[1;32m{}\x1b(B\x1b[m\n"),
    "debian prompt": lambda t: f"{TITLE_BAR}u1@login:~$ cat file\n{t}u1@login:~$ ",
    "red hat prompt": lambda t: f"(base) [root@login ~]# cat file\n{t}",
    "a command that names columns": lambda t: f"$ sacct -P -o JobID,JobIDRaw,State,Start\n{t}",
}


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return READERS[name](tmp_path / name)


def changed(name, old, new):
    text = clean(name).read_text("utf-8")
    assert old in text
    return text.replace(old, new)


@pytest.mark.parametrize("name", READERS)
def test_however_a_file_was_saved_it_gives_the_same(tmp_path, name):
    text, expected = clean(name).read_text("utf-8"), READERS[name](clean(name))
    assert expected
    assert [w for w, save in SAVINGS.items() if read(tmp_path, name, save(text)) != expected] == []


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Müller", "cp1252"), ("größe", "cp1252"), ("王", "gb18030"), ("張偉", "gb18030")],
)
def test_a_code_page_is_read_alike_whole_and_by_line(tmp_path, caplog, name, encoding):
    text = "raw_node,host=n1 cpu_cores=8 1\n" * 300 + f"raw_node,host={name} cpu_cores=8 1\n" * 50
    (path := tmp_path / "samples").write_bytes(text.encode(encoding))
    assert read_text(path) == "".join(read_lines(path)) == text
    assert caplog.text.count("not UTF-8") == 2


def test_damage_in_utf_8_is_not_taken_for_a_code_page(tmp_path):
    (path := tmp_path / "log").write_bytes(bytes(8) + "北京集群".encode() + b"\xff\n")
    assert read_text(path).endswith("北京集群\ufffd\n")
    assert "".join(read_lines(path)).endswith("北京集群\udcff\n")


def test_one_bad_byte_does_not_outweigh_a_name_that_is_repeated(tmp_path):
    (path := tmp_path / "tasks.csv").write_bytes("a,n1,José\n".encode() * 40 + b"\xff\n")
    assert read_text(path) == "a,n1,José\n" * 40 + "\ufffd\n"


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("name", ["tasks.csv", "sacct.txt", "query-gpu.csv"])
def test_a_table_that_went_through_a_spreadsheet(tmp_path, name, delimiter, quoting):
    lines = clean(name).read_text("utf-8").replace("61.25 W", '"61,25 W"').splitlines()
    own = "|" if name == "sacct.txt" else ","
    header, *rows = csv.reader(lines, delimiter=own, skipinitialspace=True)
    empty, saved = [""] * len(header), io.StringIO()
    csv.writer(saved, delimiter=delimiter, quoting=quoting).writerows(
        [["March", *empty[1:]], empty, map(str.upper, header), rows[0], empty, *rows[1:]]
    )
    assert read(tmp_path, name, saved.getvalue()) == READERS[name](clean(name))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("dcgmi-dmon.txt", ".", ","),
        ("npu-smi.txt", "95.5", "95,5"),
        ("npu-smi-watch.txt", ".", ","),
        ("report.txt", "61.25", "61,25"),
        ("report.xml", "\n", " " * 5000),
        ("query-gpu.csv", "2026/03/14", "14.03.2026"),
        ("sacct.txt", "2026-03-14T", "3/14/2026 "),
        ("tasks.csv", "2026-03-14T", "14 March 2026 "),
        ("npu-smi.txt", "Sat Mar 14 08:00:00 UTC 2026", "03/14/2026 08:00:00 AM"),
        ("squeue.json", '"RUNNING"', '" running "'),
        ("agent.yaml", ": ", ":\xa0"),
    ],
)
def test_other_spellings(tmp_path, name, old, new):
    assert read(tmp_path, name, changed(name, old, new)) == READERS[name](clean(name))


@pytest.mark.parametrize(
    ("name", "old", "new", "left", "message"),
    [
        ("tasks.csv", "2026-03-14T", "03/04/2026 ", 0, "--date-order"),
        ("sacct.txt", "2026-03-14T", "03/04/2026 ", 0, "--date-order"),
        ("query-gpu.csv", "2026/03/14", "03/04/2026", 0, "--date-order"),
        ("npu-smi.txt", "Sat Mar 14 08:00:00 UTC 2026", "03/04/2026 08:00:00", 0, "--date-order"),
        ("query-gpu.csv", "08:00:01.000", "08:00", 3, "its times repeat"),
        ("query-gpu.csv", "20481 MiB\n", "204", 2, "the last line is cut short"),
        ("dmon.txt", "40\n", "4", 2, "may have been cut short"),
        ("describe-pod.txt", "Finished", "Started", 1, "do not say when"),
        ("sacct.txt", "gpu=4", "gpu=4000", 1, "more GPUs than a node has"),
        ("sacct.txt", "41|41|", "41|#REF!|", 3, "is not a job's id"),
        ("squeue.json", "RUNNING", "RUNING", 0, "the state 'runing'"),
        ("samples.lp", "raw_node", "x" * 70_000, 2, ":3: the line is longer than 64 KiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_in_doubt_is_named(tmp_path, caplog, name, old, new, left, message):
    try:
        assert len(read(tmp_path, name, changed(name, old, new))) == left
    except TrainmonError as error:
        assert not left and message in str(error)
    assert message in caplog.text


def test_date_order_settles_it_in_each_command(tmp_path):
    def saved(name, old):
        (tmp_path / name).write_text(changed(name, old, "03/04/2026 "), "utf-8")
        return tmp_path / name, "--timezone", "UTC", "--date-order"

    april_3 = MARCH_14 + 20 * 86400 * SECOND
    first = decode(agent("parse", *saved("query-gpu.csv", "2026/03/14 "), "dmy").stdout)[0]
    assert first.time == april_3
    assert_has(first.fields, util_pct=91, power_watts=61.25, mem_used_bytes=20480 * MIB)
    jobs = trainmon("assignments", *saved("sacct.txt", "2026-03-14T"), "mdy").stdout
    assert json.loads(jobs.splitlines()[0])["start"] == "2026-03-04T08:00:00Z"
    tasks = "--tasks", *saved("tasks.csv", "2026-03-14T"), "dmy"
    sample = f"raw_gpu,host=n1,vendor=nvidia,index=0 util_pct=5 {april_3}\n"
    rollups = decode(trainmon("replay", "-", *tasks, "--output", "-", input=sample).stdout)
    assert [p.tags["task"] for p in rollups if p.measurement == "task"] == ["llm/pretrain"]
