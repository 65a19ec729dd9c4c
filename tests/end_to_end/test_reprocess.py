"""`trainmon process --reprocess` heals what came too late for the workers."""

import json
import time
from urllib.parse import parse_qs

import pytest
from kafka import TopicPartition
from kafka.admin import ConfigResource

from tests.end_to_end.cluster import Cluster, on_influxdb_1_and_2
from tests.end_to_end.gate import Gate
from tests.helpers import (
    SECOND,
    T0,
    assert_has,
    at,
    trainmon,
    trainmon_json,
    wait_until,
    write_jsonl,
)
from trainmon_agent.wire.lineprotocol import encode
from trainmon_processor.model.finding import Finding, Subject

pytestmark = pytest.mark.resilience

MILLISECOND = SECOND // 1000
HOUR = 3600


def pod(task, host, start=0, end=40):
    return {"task": task, "host": host, "start": at(start), "end": at(end), "gpus": ["0"]}


def moved_to_b(cluster):
    withdrawn = pod("a", "n1", end=0)
    write_jsonl(cluster.tasks, [withdrawn, pod("b", "n1"), pod("b", "n2")])


def tick(host, seconds):
    fields = f"util_pct={seconds},pcie_tx_bytes={seconds**2}i"
    return (
        host.encode(),
        f"raw_gpu,host={host},vendor=nvidia,index=0 {fields} {at(seconds)}".encode(),
    )


def fill(cluster):
    """Task `a` on two nodes for 40 s. The samples of n2 were spooled, and reach Kafka only now."""
    write_jsonl(cluster.tasks, [pod("a", "n1"), pod("a", "n2")])
    cluster.kafka.create_topic(cluster.topic, 2)
    with cluster.kafka.admin() as admin:
        # Or the broker would soon remove records that are dated so long ago.
        admin.alter_configs([ConfigResource("TOPIC", cluster.topic, {"retention.ms": "-1"})])
    worker = cluster.start_worker()
    for s in range(1, 40, 4):
        stamp = at(s) // MILLISECOND
        cluster.kafka.send(cluster.topic, [tick("n1", s)], partition=0, timestamp_ms=stamp)
    cluster.kafka.send(cluster.topic, [tick("n2", s) for s in range(1, 40, 4)], partition=1)
    cluster.assert_ends_as_replay()
    assert worker.stop() == 0


def flags(cluster, since=0, until=40):
    span = "--since", at(since), "--until", at(until)
    return "process", "--config", cluster.config, "--reprocess", *span


def gpu_seconds(cluster, *more):
    tasks = trainmon_json("tasks", "--config", cluster.config, *more)
    return {task["task"]: round(task["gpu_hours"] * HOUR) for task in tasks}


def stored(cluster):
    return cluster.influxdb.points(cluster.database)


def test_gpu_hours_leave_the_task_that_never_had_them(kafka, influxdb, tmp_path, start):
    cluster = Cluster(kafka, influxdb, tmp_path, start, window="4s")
    fill(cluster)
    assert gpu_seconds(cluster) == {"a": 80}
    assert [row["task"] for row in cluster.query('SELECT * FROM "hourly_pod"')] == ["a", "a"]
    finding = Finding(Subject("idle", task="a"), at(20), T0, "info", "wrong", "none", {})
    influxdb.write(encode([finding.point()]), cluster.database)

    write_jsonl(cluster.tasks, [pod("a", "n1", end=30), pod("b", "n2")])
    assert "withdrawing the pod n2 of a" in trainmon(*flags(cluster)).stderr
    for _ in range(2):
        assert stored(cluster) == cluster.replay()
        assert gpu_seconds(cluster) == {"a": 30, "b": 40}
        assert not cluster.query('SELECT * FROM "finding" WHERE "summary" = \'wrong\'')
        hourly = cluster.query('SELECT * FROM "hourly_pod"')
        assert {(row["task"], row["host"]) for row in hourly} == {("a", "n1"), ("b", "n2")}
        trainmon(*flags(cluster))


@on_influxdb_1_and_2
def test_only_the_range_changes_and_its_first_rates_use_the_readings_before_it(cluster):
    fill(cluster)
    before = stored(cluster)
    moved_to_b(cluster)
    said = trainmon(*flags(cluster, 17, 23)).stderr
    assert "from 2026-03-01T08:00:16Z to 2026-03-01T08:00:24Z" in said
    assert "it has rollups outside this range" in said

    inside = {key: fields for key, fields in cluster.replay().items() if at(16) <= key[2] < at(24)}
    outside = {key: fields for key, fields in before.items() if not at(16) <= key[2] < at(24)}
    assert stored(cluster) == inside | outside
    first = inside["task", frozenset({("task", "b")}), at(16)]
    assert_has(first, pods_reporting=2, pcie_tx_bytes_per_sec=2 * (17**2 - 13**2) / 4)


@on_influxdb_1_and_2
def test_a_task_that_the_file_lacks_and_other_programs_points_stay(cluster):
    fill(cluster)
    foreign = f"task,name=backup seconds=3 {at(8)}\npod,task=a,pod=n1,host=n1 phase=1i {at(9)}\n"
    cluster.influxdb.write(foreign.encode(), cluster.database)
    before = stored(cluster)
    other = pod("b", "n1") | {"gpus": []}
    for records, seconds in (([], {"a": 80}), ([other], {"a": 80, "b": 0})):
        write_jsonl(cluster.tasks, records)
        assert "keep the stored ones: a." in trainmon(*flags(cluster)).stderr
        assert stored(cluster) == before
        assert gpu_seconds(cluster) == seconds


def test_an_interrupted_run_says_so_and_the_next_finishes_it(cluster, start):
    fill(cluster)
    moved_to_b(cluster)

    def interrupt_at_the_first_write(path, _body):
        if "write" in path:
            run.terminate()
            run.wait(60)
            return 503, b""
        return None

    with Gate(cluster.influxdb, interrupt_at_the_first_write) as gate:
        run = start("trainmon", *flags(cluster), "--influx-url", gate.url)
        wait_until(lambda: run.returncode)
    assert "incomplete until this is run again" in run.messages()
    assert not cluster.query('SELECT * FROM "task"')
    trainmon(*flags(cluster))
    assert stored(cluster) == cluster.replay()
    assert gpu_seconds(cluster) == {"b": 80}


@pytest.mark.parametrize(
    ("removed", "message"),
    [(3, "the earliest --since is 2026-03-01T08:05:24Z"), (10, "rollups of n1 whose samples")],
    ids=["some", "all"],
)
def test_a_range_that_retention_has_cut_into_is_refused(cluster, removed, message):
    fill(cluster)
    before = stored(cluster)
    with cluster.kafka.admin() as admin:
        admin.delete_records({TopicPartition(cluster.topic, 0): removed})
    assert message in trainmon(*flags(cluster), code=1).stderr
    assert stored(cluster) == before


def test_mistakes_are_refused_before_anything_is_deleted(cluster):
    fill(cluster)
    before = stored(cluster)
    assert "in windows of 4 s" in trainmon(*flags(cluster), "--window", "8s", code=2).stderr
    assert "has no samples" in trainmon(*flags(cluster, -2 * HOUR, -HOUR), code=1).stderr
    now = (time.time_ns() - T0) // SECOND
    assert "is over yet" in trainmon(*flags(cluster, now + 60, now + 90), code=2).stderr
    assert "needs --since" in trainmon(*flags(cluster)[:4], code=2).stderr
    assert stored(cluster) == before
    cluster.influxdb.query("DELETE FROM task WHERE time > 0", cluster.database)
    before = stored(cluster)
    assert "on whole UTC hours" in trainmon(*flags(cluster), code=1).stderr
    assert stored(cluster) == before
    short = f"{cluster.database}_short"
    cluster.influxdb.query(f'CREATE DATABASE "{short}" WITH DURATION 1d')
    assert "would refuse" in trainmon(*flags(cluster), "--database", short, code=1).stderr
    assert stored(cluster) == before


def test_a_range_whose_pods_the_watcher_has_dropped_is_refused(cluster, start):
    fill(cluster)
    start("trainmon", "watch", "file", "--config", cluster.config)
    cluster.wait_for_feed()
    wait_until(lambda: b"feed/1" in cluster.kafka.read(cluster.assignments_topic)[-1].value)
    assert "has dropped the pods that ended before" in trainmon(*flags(cluster), code=1).stderr


def test_a_store_that_cannot_delete_takes_the_range_in_a_new_database(cluster):
    fill(cluster)
    before = stored(cluster)
    moved_to_b(cluster)

    def refuse_to_delete(path, body):
        if path == "/query" and parse_qs(body.decode())["q"][0].startswith("DELETE"):
            return 400, json.dumps({"error": "This feature is not implemented: DELETE"}).encode()
        return None

    with Gate(cluster.influxdb, refuse_to_delete) as gate:
        command = *flags(cluster), "--influx-url", gate.url
        assert "to a new database with --database" in trainmon(*command, code=1).stderr
        assert stored(cluster) == before
        trainmon(*command, "--database", new := f"{cluster.database}_new")
    assert cluster.influxdb.points(new) == cluster.replay()
    assert gpu_seconds(cluster, "--database", new) == {"b": 80}
