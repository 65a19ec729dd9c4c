"""The task stage in a backlog, during which no timeout runs."""

from contextlib import suppress
from types import SimpleNamespace

import pytest
from kafka import TopicPartition

from tests.helpers import at, by_identity
from tests.processor.rollup.test_rules import WINDOW, gpu, pod
from trainmon_processor.config import Config
from trainmon_processor.model.assignments import Assignments
from trainmon_processor.rollup import task_stage
from trainmon_processor.rollup.node_stage import NodeStage
from trainmon_processor.runners.worker.bundles import encode_bundles
from trainmon_processor.runners.worker.intake import Counts
from trainmon_processor.runners.worker.partitions import Output, PartsPartition

WINDOWS = 200
TASKS = Assignments(pod(host=host) for host in ("n1", "n2", "n3", "dead"))


@pytest.mark.parametrize("lag", [0, 150])
def test_a_dead_node_holds_no_more_parts_than_there_is_room_for(monkeypatch, lag):
    monkeypatch.setattr(task_stage, "KEEP_PARTS", 120)
    nodes = NodeStage(WINDOW, 0)
    ticks = [gpu(10 * n, f"n{h}", util_pct=n % 7 + h) for n in range(WINDOWS) for h in (1, 2, 3)]
    closed = nodes.add(ticks, TASKS, 0)
    closed.extend(nodes.close_before(at(10 * WINDOWS), TASKS))
    parts = closed.roll_up()[1]
    topic = sorted(parts, key=lambda part: part.window + lag * WINDOW * (part.host == "n3"))

    key, budget = TopicPartition("parts", 0), task_stage.PartsBudget()
    partition, out, readings = PartsPartition(key, None, Counts(), Config(), budget, 0), Output(), 0
    for offset, part in enumerate(topic):
        ((_, value),) = encode_bundles([part])
        partition.consume([SimpleNamespace(offset=offset, value=value)], TASKS, 0, out)
        assert partition._stage.parts_held <= 120
    assert len(out.tasks) >= WINDOWS - 60
    for partition.now in range(1, 40):
        partition.expire(TASKS, out)
        steps = partition.complete_windows(TASKS, out)
        with suppress(StopIteration):
            next(steps)
            readings += 1
            steps.send(topic)

    stored = by_identity(task_stage.merge_parts(out.tasks))
    assert sorted(fields["gpu_util_pct"] for fields in stored.values()) == sorted(
        n % 7 + 2 for n in range(WINDOWS)
    )
    assert readings <= 15 * bool(lag)
