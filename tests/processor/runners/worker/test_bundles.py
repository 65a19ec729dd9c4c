import msgspec
import numpy as np
import pytest

from tests.processor.rollup.test_rules import WINDOW, at, gpu, pod
from trainmon_processor.model.assignments import Assignments, HostKey
from trainmon_processor.rollup.node_stage import NodeStage
from trainmon_processor.rollup.roll_call import Heard, RollCall
from trainmon_processor.runners.worker.bundles import MOST_BYTES, decode_bundle, encode_bundles


@pytest.fixture
def part():
    stage, assignments = NodeStage(WINDOW, 0), Assignments([pod()])
    stage.add([gpu(0, util_pct=70, power_watts=300)], assignments, 0)
    (part,) = stage.close_before(at(10), assignments).roll_up()[1]
    return part


def test_a_release_with_more_fields_in_another_order_is_understood(part):
    ((_, record),) = encode_bundles([part])
    theirs = decode_bundle(record)
    theirs.fields.totals = (*theirs.fields.totals[::-1], "novel")
    theirs.fields.gpu_features = ("novel", *theirs.fields.gpu_features)
    terms = np.frombuffer(part.totals).reshape(-1, 2)
    theirs.parts[0].totals = terms[::-1].tobytes() + bytes(16)
    theirs.parts[0].gpu_features = bytes(4) + part.gpu_features
    assert decode_bundle(msgspec.msgpack.encode(theirs)).parts == [part]


def test_a_part_that_is_cut_short_is_refused(part):
    part.gpu_features = part.gpu_features[:-4]
    with pytest.raises(ValueError, match="do not match"):
        decode_bundle(dict(encode_bundles([part]))[0])


def test_many_parts_are_split_into_records_that_kafka_takes(part):
    records = [record for _, record in encode_bundles([part] * 2000)]
    assert max(map(len, records)) <= MOST_BYTES
    assert sum(len(decode_bundle(record).parts) for record in records) == 2000


def test_a_large_roll_call_is_split_and_its_time_counts_once(part):
    heard = [Heard(HostKey("", f"{number:0200}"), at(0), WINDOW) for number in range(10_000)]
    records = list(encode_bundles([part], [RollCall(3, 5.0, heard), RollCall(4, 2.0, [])], 12))
    assert max(len(record) for _, record in records) <= MOST_BYTES
    calls = [call for to, record in records if to == 0 for call in decode_bundle(record).calls]
    assert [own for call in calls for own in call.heard] == heard
    assert [(call.partition, call.listened) for call in calls if call.listened] == [(3, 5), (4, 2)]
