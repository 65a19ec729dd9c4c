"""Opens kafka-python's clients with TLS and SASL as configured, and says why one is refused."""

import logging
import re
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from kafka import KafkaConsumer, KafkaProducer
from kafka.errors import AuthorizationError, KafkaError, KafkaTimeoutError

from trainmon_agent.errors import TrainmonError
from trainmon_agent.kafka.adapter import bootstrap_failures, read_zstd_with_cramjam
from trainmon_agent.kafka.settings import KafkaConnection
from trainmon_agent.retries import retry_until_stopped
from trainmon_agent.tls import tls_context

log = logging.getLogger(__name__)
T = TypeVar("T")

DELIVERY_SECONDS = 15
REQUEST_MS = 10_000
METADATA_MS = 10_000  # until added partitions are noticed; the default is 5 minutes


class ConnectionDropped(KafkaError):  # type: ignore[misc]
    """Something answers and hangs up, as a proxy does too while its broker is down."""

    def __str__(self) -> str:
        return str(self.args[0])


class ConnectionRefused(ConnectionDropped):
    """The password or a certificate is wrong."""


def security_options(connection: KafkaConnection) -> dict[str, object]:
    """Reads the files each time, so that a rotated secret is picked up. Raises UsageError."""
    context: ssl.SSLContext | None = None
    if connection.uses_tls:
        context = tls_context(connection.ca_file, connection.cert_file, connection.key_file)
    if not connection.password:
        return {"security_protocol": "SSL", "ssl_context": context} if context else {}
    return {
        "security_protocol": "SASL_SSL" if context else "SASL_PLAINTEXT",
        "ssl_context": context,
        "sasl_mechanism": connection.sasl_mechanism,
        "sasl_plain_username": connection.username,
        "sasl_plain_password": connection.password.reveal(),
    }


def connect(client: Callable[..., Any], connection: KafkaConnection, **options: object) -> Any:
    """A producer, consumer or admin client. Raises KafkaError if no broker takes it."""
    with bootstrap_failures() as causes:
        try:
            return client(
                bootstrap_servers=list(map(str, connection.brokers)),
                bootstrap_timeout_ms=5000,
                **security_options(connection),
                **options,
            )
        except KafkaTimeoutError as timeout:
            raise _diagnose(causes, connection) or timeout from None


def new_producer(connection: KafkaConnection, client_id: str, **options: object) -> Any:
    """A producer whose every wait ends. Raises KafkaError if no broker answers."""
    return connect(
        KafkaProducer,
        connection,
        client_id=client_id,
        allow_auto_create_topics=False,
        metrics_enabled=False,
        request_timeout_ms=10_000,
        delivery_timeout_ms=DELIVERY_SECONDS * 1000,
        reconnect_backoff_max_ms=2000,
        **{"compression_type": "gzip", "max_block_ms": 5000, **options},
    )


def new_consumer(connection: KafkaConnection, **options: object) -> Any:
    read_zstd_with_cramjam()
    return connect(
        KafkaConsumer,
        connection,
        client_id="trainmon",
        enable_auto_commit=False,
        metrics_enabled=False,
        auto_offset_reset="earliest",
        allow_auto_create_topics=False,
        reconnect_backoff_max_ms=2000,
        metadata_max_age_ms=METADATA_MS,
        # A fetch is unpacked and read whole, so small ones keep a backlog's partitions in step.
        max_partition_fetch_bytes=2**17,
        **options,
    )


def new_reader(connection: KafkaConnection) -> Any:
    """A consumer for reading a topic again, outside any group."""
    return new_consumer(connection, fetch_max_wait_ms=50, max_poll_records=2000)


@contextmanager
def kafka_errors_explained(connection: KafkaConnection) -> Iterator[None]:
    """For a command that fails, rather than waits, while Kafka is down."""
    try:
        yield
    except KafkaError as error:
        brokers = ", ".join(connection.brokers)
        raise TrainmonError(f"cannot read Kafka at {brokers}: {error}") from None


def when_kafka_answers(
    connection: KafkaConnection, stop: threading.Event, act: Callable[[], T]
) -> T | None:
    """The result of `act`, tried until it works. None if stopped first."""

    def on_failure(error: BaseException, is_first: bool) -> None:
        if isinstance(error, ConnectionRefused):
            raise TrainmonError(str(error))
        if isinstance(error, AuthorizationError):
            raise TrainmonError(f"Kafka refuses this program: {error}")
        if is_first:
            log.warning("waiting for Kafka at %s (%s)", ", ".join(connection.brokers), error)

    return retry_until_stopped(act, KafkaError, stop, on_failure)


def _diagnose(causes: list[str], connection: KafkaConnection) -> ConnectionDropped | None:
    for cause in causes:
        # A broker that stops in the middle of a handshake has refused nothing.
        if match := re.search(r"\[SSL: \w*(CERTIFICATE|_ALERT_|WRONG_VERSION).*", cause):
            return ConnectionRefused(f"TLS with Kafka fails: {match[0]}")
    hangs_up = sum("socket disconnected" in cause for cause in causes) >= 3
    # Over TLS, kafka-python mostly loses the refusal that comes just before the hang-up.
    if any(re.search("SaslAuthenticationFailed|UnsupportedSasl", cause) for cause in causes) or (
        hangs_up and connection.password and connection.uses_tls
    ):
        return ConnectionRefused(
            f"Kafka refuses the {connection.sasl_mechanism} login of {connection.username}; "
            "check kafka.password and sasl_mechanism"
        )
    if hangs_up:
        return ConnectionDropped("Kafka hangs up; it may want TLS, a certificate or a login")
    return None
