"""InfluxDB's answers that are not what they seem: a proxy's page, an error under 200, a cut."""

import json
import socket
from contextlib import closing

import pytest

from tests.end_to_end.gate import Gate
from tests.helpers import T0, at, decode
from tests.processor.views.fleet import FINDING
from tests.services.install import INFLUXDB_18
from tests.services.servers import InfluxDB, unique
from trainmon_agent.wire.lineprotocol import Point
from trainmon_processor.config import InfluxConfig
from trainmon_processor.query.findings import findings_to_resume
from trainmon_processor.runners.worker.intake import Counts
from trainmon_processor.stores.base import StoreError, StoreUnavailable
from trainmon_processor.stores.influx import InfluxStore
from trainmon_processor.stores.influx_http import InfluxHttp
from trainmon_processor.stores.selection import Query

POINT = Point("m", {}, {"v": 1}, T0)


def store_at(server, database):
    return closing(InfluxStore(InfluxConfig(url=server.url, database=database)))


def result(**keys):
    return json.dumps({"results": [{"statement_id": 0, **keys}]}).encode()


def test_a_proxys_page_is_neither_a_stored_write_nor_an_empty_answer(influxdb):
    lies = []
    with (
        Gate(influxdb, lambda *_: lies[-1] if lies else None) as gate,
        store_at(gate, unique("db")) as store,
    ):
        store.write([POINT])
        for page in (b"<h1>Back\nsoon</h1>", b"", b'{"status": "down"}', b'{"results": "ok"}'):
            for status in (200, 202, 302):
                lies.append((status, page))
                with pytest.raises(StoreUnavailable):
                    store.write([POINT])
                with pytest.raises(StoreUnavailable):
                    store.points(Query("m"))
        lies.append((400, b"<h1>Bad request</h1>"))
        with pytest.raises(StoreUnavailable, match=r"400.*proxy"):
            store.write([POINT])
        with pytest.raises(StoreUnavailable, match=r"400.*proxy"):
            store.points(Query("m"))


def test_a_server_that_accepts_but_never_answers_is_said_to_be_slow():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with closing(InfluxHttp(InfluxConfig(url=url, timeout=0.1))) as database:
            for ask in (lambda: database.query("SHOW DATABASES"), lambda: database.write(b"m v=1")):
                with pytest.raises(StoreUnavailable, match=r"within influxdb\.timeout"):
                    ask()


@pytest.mark.parametrize(
    "answer",
    [
        result(error="max-concurrent-queries limit exceeded(1, 1)"),
        result(error="engine is closed"),
        result(partial=True),
        result(series=[{"name": "finding", "columns": ["time"], "values": [], "partial": True}]),
        result(partial=True) + b"\n" + result(error="query interrupted"),
    ],
)
def test_open_findings_are_not_forgotten_over_one_bad_answer(influxdb_18, answer):
    answers = []
    with (
        Gate(influxdb_18, lambda *_: answers.pop() if answers else None) as gate,
        store_at(gate, unique("db")) as store,
    ):
        store.write([FINDING.point()])
        assert findings_to_resume(store) == [FINDING]
        answers.append((200, answer))
        with pytest.raises(StoreUnavailable):
            findings_to_resume(store)
        assert findings_to_resume(store) == [FINDING]


def test_answers_are_whole_past_max_row_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("INFLUXDB_HTTP_MAX_ROW_LIMIT", "10")
    with InfluxDB(tmp_path, INFLUXDB_18) as server, store_at(server, "db") as store:
        store.write([Point("m", {"t": str(n % 20)}, {"v": n}, at(n)) for n in range(10_050)])
        assert len(server.query("SELECT v FROM m", "db")) == 10
        assert sorted(store.values(Query("m"), "v")) == list(range(10_050))
        assert len(store.latest(Query("m"))) == 20
        assert len(store.aggregate(Query("m"), {"n": ("count", "v")}, ["t"])) == 20


def gpus(count, odd=()):
    return [
        Point("gpu", {"index": str(n)}, {"util_pct": 1.0} | ({"odd": 1.0} if n in odd else {}), T0)
        for n in range(count)
    ]


def test_the_dead_letter_of_a_type_conflict_holds_the_refused_points(influxdb):
    counts, points = Counts(), gpus(50, odd=(7, 8, 31))
    with store_at(influxdb, unique("db")) as store:
        store.write([Point("gpu", {}, {"odd": "text"}, T0)])
        counts.reject(store.write(points))
    ((_, _, letters),) = counts.refused
    assert counts["rejected_points"] == 3
    refused = decode(b"\n".join(letter.text for letter in letters).decode())
    assert refused == [points[7], points[8], points[31]]
    assert all("field type conflict" in letter.reason for letter in letters)


def test_a_write_of_many_batches_loses_only_its_conflicts(influxdb, monkeypatch):
    monkeypatch.setattr("trainmon_processor.stores.influx_writes.BATCH_BYTES", 1000)
    with store_at(influxdb, database := unique("db")) as store:
        store.write([Point("gpu", {}, {"odd": "text"}, T0)])
        rejected = store.write(gpus(300, odd=(7, 150, 299)))
    assert sum(own.count_of_points for own in rejected) == 3
    assert len(influxdb.query('SELECT "util_pct" FROM "gpu"', database)) == 297


def test_a_conflict_that_refuses_a_whole_measurement_is_an_error(influxdb):
    with store_at(influxdb, unique("db")) as store:
        store.write([Point(name, {}, {"util_pct": 5}, T0) for name in ("gpu", "event")])
        with pytest.raises(StoreError, match=r"every point of 'gpu'.*util_pct") as error:
            store.write([POINT, *gpus(5000), POINT])
        assert not isinstance(error.value, StoreUnavailable)
        assert len(store.write([Point("event", {}, {"util_pct": 1.0}, T0)])) == 1
