import signal
from contextlib import closing

from tests.helpers import wait_until
from trainmon_agent.settings.loader import load
from trainmon_processor.config import Config
from trainmon_processor.runners.worker import group as group_module
from trainmon_processor.runners.worker.group import Group


def test_a_leader_that_is_busy_while_it_rejoins_for_new_partitions_still_gets_them(
    cluster, monkeypatch
):
    monkeypatch.setattr(group_module, "JOIN_SECONDS", 3600)  # It must not take that long.
    cluster.configure("kafka", session_timeout="30s")
    for topic in (cluster.topic, cluster.parts_topic):
        cluster.kafka.create_topic(topic, 2)

    def share():
        leader.poll()
        return leader.is_stable() and len(leader.rewind())

    with closing(Group(load(cluster.config, Config).kafka)) as leader:
        wait_until(lambda: share() == 4)
        other = cluster.launch_worker()
        wait_until(lambda: share() == 2)
        wait_until(lambda: "working on" in other.messages())

        other.send_signal(signal.SIGSTOP)  # so that the join outlasts the leader's poll
        with cluster.kafka.admin() as admin:
            admin.create_partitions({cluster.topic: 4})
        wait_until(lambda: not share())
        other.send_signal(signal.SIGCONT)
        wait_until(lambda: cluster.members() == 2)  # and ends before its next
        wait_until(lambda: share() == 3)
