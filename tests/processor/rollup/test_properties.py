import random
from itertools import groupby

import pytest

from tests.helpers import SECOND, assert_has, by_identity
from tests.processor.rollup.brute_force import brute_force
from tests.processor.rollup.random_fleet import random_fleet
from trainmon_agent.wire.lineprotocol import encode
from trainmon_processor.model.assignments import Assignments
from trainmon_processor.rollup.node_stage import NodeStage
from trainmon_processor.rollup.samples import to_sample
from trainmon_processor.rollup.task_stage import TaskStage, merge_parts
from trainmon_processor.runners.replay import Replay
from trainmon_processor.runners.worker.bundles import decode_bundle, encode_bundles
from trainmon_processor.schedulers.records import to_assignment

pytestmark = pytest.mark.slow


def assignments_of(records):
    return Assignments(to_assignment(record, None) for record in records)


def replay(tmp_path, samples, records, window):
    (tmp_path / "samples.lp").write_bytes(encode(samples))
    job = Replay([tmp_path / "samples.lp"], assignments_of(records), window)
    points = [
        point for window in job.rollups() for point in window if point.measurement != "finding"
    ]
    assert len(by_identity(points)) == len(points), "a rollup came twice"
    return by_identity(points)


@pytest.mark.parametrize("seed", range(100))
def test_replay_of_shuffled_lines_equals_brute_force(tmp_path, seed):
    samples, records = random_fleet(seed)
    window = (10, 10, 4, 60)[seed % 4] * SECOND
    expected = brute_force(samples, records, window)

    random.Random(seed).shuffle(samples)
    actual = replay(tmp_path, samples, records, window)

    assert actual.keys() == expected.keys()
    for identity, fields in expected.items():
        assert_has(actual[identity], **fields)


@pytest.mark.parametrize("seed", range(40))
def test_stages_fed_at_any_pace_with_timeouts_and_repeats_end_as_replay(tmp_path, seed):
    samples, records = random_fleet(seed)
    assignments = assignments_of(records)
    rng = random.Random(seed)
    queues = [list(own) for _, own in groupby(map(to_sample, samples), lambda s: s.host)]
    nodes, tasks = NodeStage(10 * SECOND, 3 * SECOND), TaskStage(10 * SECOND)
    written, topic = [], []

    def pass_on(output, now):
        points, parts = output.roll_up()
        written.extend(points)
        repeats = rng.sample(topic, min(len(topic), rng.randrange(2)))
        bundles = [decode_bundle(record) for _, record in encode_bundles(parts + repeats)]
        for part in (part for bundle in bundles for part in bundle.parts):
            earlier = topic if tasks.lacks_history(part) else []
            tasks.add([p for p in earlier if (p.task, p.window) == (part.task, part.window)], now)
            tasks.add([part], now)
            topic.append(part)
        written.extend(merge_parts(tasks.take_due(assignments, now)))

    now = 0
    while queues := [queue for queue in queues if queue]:
        # Hosts take turns, so none is silent for long enough to be forgotten.
        for queue in queues:
            count = rng.choice([1, 1, 7, 40])
            pass_on(nodes.add(queue[:count], assignments, now), now)
            del queue[:count]
        now += rng.choice([0, 1, 20])
        pass_on(nodes.expire(assignments, now), now)
    for later in (now + 20, now + 40):
        pass_on(nodes.expire(assignments, later), later)
    written.extend(merge_parts(tasks.take_due(assignments, now + 60)))

    assert by_identity(written) == replay(tmp_path, samples, records, 10 * SECOND)
