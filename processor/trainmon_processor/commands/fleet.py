"""`process`, `watch`, `simulate`, `status` and `assignments`: the central half of a cluster."""

import argparse
import signal
import sys
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from trainmon_agent.commandline import add_command, argument, stop_on_signals
from trainmon_agent.errors import UsageError
from trainmon_agent.settings.types import (
    Address,
    Duration,
    ListenAddress,
    Period,
    Topic,
    positive_count,
)
from trainmon_processor.commands.options import (
    chosen_period,
    input_flags,
    load_config,
    parse_when,
    print_json,
    rollup_flags,
    scheduler_flags,
    store_flags,
)
from trainmon_processor.config import Config
from trainmon_processor.runners.progress import progress_on_terminal
from trainmon_processor.schedulers.feeds import file_feed
from trainmon_processor.stores import open_store
from trainmon_processor.stores.influx_environment import url_from_environment

if TYPE_CHECKING:
    from trainmon_agent.commandline import Commands

MOST_SIMULATED_NODES = 64  # an hour of each is held in memory


def add_commands(subcommands: "Commands") -> None:
    command = add_command(
        subcommands,
        "process",
        process,
        "run a worker, which reads samples from Kafka and writes rollups to InfluxDB",
        "trainmon process --config trainmon.yaml",
        "trainmon process --brokers kafka-1:9092 --influx-url http://influxdb:8086 --tasks t.jsonl",
        "trainmon process --config trainmon.yaml --reprocess --since 2026-03-01T08:00Z --until 1h",
    )
    rollup_flags(command)
    add = command.add_argument
    add(
        "--grace",
        type=argument(Duration.parse),
        help="allowed lateness: how long a window waits for late samples (default: 3s)",
    )
    _kafka_flags(command)
    _group_flags(command)
    _listen_flag(command)
    add(
        "--instance",
        type=argument(positive_count),
        default=1,
        metavar="N",
        help="which of this machine's workers it is; it listens N - 1 ports above `listen`",
    )
    add(
        "--reprocess",
        action="store_true",
        help="recompute the stored rollups of a time range, and exit",
    )
    add(
        "--since",
        metavar="WHEN",
        help="start of the range to recompute, such as 2026-03-01T08:00Z or 2h",
    )
    add("--until", metavar="WHEN", help="end of that range (default: the last finished window)")

    command = add_command(
        subcommands,
        "status",
        status,
        "check the health of the pipeline; exit with 1 if anything is wrong",
        "trainmon status --config trainmon.yaml",
        "trainmon status --brokers kafka-1:9092 --influx-url http://influxdb:8086 --json",
    )
    store_flags(command)
    _kafka_flags(command)
    _group_flags(command)
    add = command.add_argument
    add("--window", type=argument(Period.parse), help="the workers' window length (default: 10s)")
    add("--since", metavar="WHEN", default="15m", help="how far back to look (default: 15m)")
    add("--json", action="store_true", help="print JSON")

    command = add_command(
        subcommands,
        "watch",
        watch,
        "watch a scheduler, and send the workers each task's nodes and devices",
        "trainmon watch kubernetes --brokers kafka-1:9092",
        "trainmon watch slurm --cluster east --config trainmon.yaml",
    )
    add = command.add_argument
    add("kind", nargs="?", choices=("kubernetes", "slurm", "file"), help="the scheduler to watch")
    input_flags(command)
    add("--tasks", type=Path, metavar="FILE", help="the file of assignments to watch")
    scheduler_flags(command)
    _kafka_flags(command)
    _listen_flag(command)

    command = add_command(
        subcommands,
        "simulate",
        simulate,
        "send a simulated cluster's samples and tasks to Kafka, until stopped",
        "trainmon simulate --brokers kafka-1:9092",
        "trainmon simulate --config trainmon.yaml --faults idle,link_fault --nodes 8",
    )
    add = command.add_argument
    add("--config", type=Path, metavar="FILE", help="a YAML file of settings; flags override it")
    _kafka_flags(command)
    add("--samples-topic", type=argument(Topic.parse), metavar="TOPIC", help="the topic of samples")
    add(
        "--faults",
        default="hang,straggler,overheated,packet_loss",
        metavar="KIND,...",
        help="kinds of finding to simulate, one task for each (default: %(default)s)",
    )
    add(
        "--nodes",
        type=argument(positive_count),
        default=4,
        metavar="N",
        help="nodes in each task (default: 4)",
    )
    add(
        "--backfill",
        type=argument(Duration.parse),
        default="15m",
        metavar="DURATION",
        help="start this far in the past, so that findings appear at once (default: 15m)",
    )

    command = add_command(
        subcommands,
        "assignments",
        assignments,
        "turn saved squeue, scontrol, sacct or kubectl output into assignments",
        "kubectl get pods -A -o json | trainmon assignments - > tasks.jsonl",
        "trainmon assignments --timezone UTC sacct.txt > tasks.jsonl",
    )
    add = command.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="saved output, or - for stdin")
    input_flags(command)
    add("--cluster", metavar="NAME", help="the cluster name that the agents use")
    add(
        "--columns",
        metavar="JobID,...",
        help="the column names, for a table that was saved without a header",
    )


def process(arguments: Namespace) -> None:
    config = _pipeline_config(arguments)
    if arguments.reprocess and not arguments.since:
        raise UsageError("--reprocess needs --since")
    if (arguments.since or arguments.until) and not arguments.reprocess:
        raise UsageError("--since and --until go with --reprocess")
    config.listen = config.listen and _address_of_instance(config.listen, arguments.instance)
    period, feed = chosen_period(arguments), file_feed(config)
    with closing(open_store(config, write=True)) as store:
        if arguments.reprocess:
            from trainmon_processor.runners.healing.request import reprocess

            # As Ctrl-C does, so that it says what it leaves behind and removes its files.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
            with progress_on_terminal() as progress:
                reprocess(config, store, feed, period, progress)
        else:
            stop = stop_on_signals()
            from trainmon_processor.runners.maintenance import following_maintenance
            from trainmon_processor.runners.worker.driver import Driver

            with following_maintenance(arguments.config, config), Driver(config, store) as driver:
                driver.run(feed, stop)


def status(arguments: Namespace) -> int:
    from trainmon_processor.query.status.problems import read_status
    from trainmon_processor.views.status import status_text

    found = read_status(_pipeline_config(arguments), parse_when("--since", arguments.since))
    if arguments.json:
        print_json(found)
    else:
        print(status_text(found))
    return 1 if found.problems else 0


def watch(arguments: Namespace) -> None:
    config = load_config(arguments)
    _check_kafka(config)
    if not config.scheduler.kind:
        raise UsageError("say what to watch: kubernetes, slurm or file")
    stop = stop_on_signals()
    from trainmon_processor.runners.watch import run_watcher

    # Not the file's `listen`, which is the port of a worker that may share the file and machine.
    run_watcher(config, stop, arguments.listen)


def simulate(arguments: Namespace) -> None:
    from trainmon_processor.runners.simulate import run_simulator
    from trainmon_processor.simulator.faults import FAULTS

    config = load_config(arguments)
    _check_kafka(config)
    faults = arguments.faults.replace(",", " ").split()
    if unknown := [name for name in faults if name not in FAULTS]:
        raise UsageError(f"--faults: no kind {unknown[0]!r}; choose from {', '.join(FAULTS)}")
    if arguments.nodes > MOST_SIMULATED_NODES:
        raise UsageError(f"--nodes: at most {MOST_SIMULATED_NODES}")
    run_simulator(
        config, faults, arguments.nodes, arguments.backfill.nanoseconds, stop_on_signals()
    )


def assignments(arguments: Namespace) -> None:
    from trainmon_agent.problems import Problems
    from trainmon_agent.saved.log import SavedLog
    from trainmon_processor.schedulers.records import to_record
    from trainmon_processor.schedulers.saved import read_saved

    config, problems = load_config(arguments), Problems()
    columns = arguments.columns.split(",") if arguments.columns else ()
    logs = (
        SavedLog(path, problems, zone=config.zone, order=config.date_order)
        for path in arguments.files
    )
    records = read_saved(logs, config.scheduler, columns)
    problems.summarise("record")
    for record in records:
        sys.stdout.buffer.write(
            msgspec.json.format(msgspec.json.encode(to_record(record)), indent=0) + b"\n"
        )


def _kafka_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--brokers", type=argument(Address.parse_list), help="Kafka brokers, as HOST:PORT,...")
    add(
        "--assignments-topic",
        type=argument(Topic.parse),
        metavar="TOPIC",
        help="the topic of assignments",
    )


def _listen_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--listen",
        type=argument(ListenAddress.parse),
        metavar="[HOST:]PORT",
        help="serve Prometheus metrics at /metrics on this address",
    )


def _group_flags(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--samples-topic", type=argument(Topic.parse), metavar="TOPIC", help="the topic of samples")
    add(
        "--parts-topic",
        type=argument(Topic.parse),
        metavar="TOPIC",
        help="the topic of partial aggregates, which workers exchange",
    )
    add("--group", metavar="NAME", help="the consumer group that the workers share")


def _pipeline_config(arguments: Namespace) -> Config:
    config = load_config(arguments)
    _check_kafka(config)
    if not config.influxdb.url and not config.sqlite.path:
        config.influxdb.url = url_from_environment()
        if not config.influxdb.url:
            raise UsageError(
                "give --influx-url, or influxdb.url in the file of --config, or INFLUX_HOST"
            )
    return config


def _address_of_instance(first: ListenAddress, instance: int) -> ListenAddress:
    host, _, port = first.rpartition(":")
    try:
        return ListenAddress.parse(f"{host}:{int(port) + instance - 1}")
    except ValueError:
        raise UsageError(f"--instance {instance} would listen on a port above 65535") from None


def _check_kafka(config: Config) -> None:
    if not config.kafka.brokers:
        raise UsageError("give --brokers, or kafka.brokers in the file of --config")
    try:
        config.kafka.__post_init__()  # flags may have changed it since
    except ValueError as error:
        raise UsageError(str(error)) from None
