"""Fits the findings of a recomputed span to those that are stored."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from trainmon_agent.times import LAST_INSTANT
from trainmon_processor.findings.registry import SILENCE_KINDS
from trainmon_processor.model.assignments import Assignments, Span, TaskKey
from trainmon_processor.model.finding import Finding


def reconcile(
    stored: Sequence[Finding],
    new: Sequence[Finding],
    span: Span,
    judged: Collection[str] | None,
    deleted: Collection[str],
    assignments: Assignments,
) -> tuple[list[Finding], list[Finding]]:
    """The `judged` tasks' findings to write, and the `deleted` tasks' stored ones to delete.

    A stored one that is made again stays as it was announced, unless all are judged by request.
    """
    (start, end), by_request = span, judged is None
    # It takes the whole fleet's samples to judge silence, so the workers' word on that stands.
    stored, new = ([f for f in own if f.subject.kind not in SILENCE_KINDS] for own in (stored, new))

    def stands(old: Finding) -> bool:
        if not start <= old.time < end or old.subject.task not in deleted:
            return True
        if old.since < start:  # the recomputation has not seen all of its evidence
            return _is_still_held(old, assignments)
        # One that outlasts the span is the workers' to close.
        may_stay = not by_request or not 0 < old.closed < end
        return may_stay and any(o.subject == old.subject and _overlap(o, old) for o in new)

    standing = list(filter(stands, stored))
    written = [
        replace(own, closed=own.closed or end)
        for own in new
        if judged is None or own.subject.task in judged
        # The workers will raise a running task's trouble themselves.
        if (own.closed or by_request) and not any(_overlap(own, old) for old in standing)
    ]
    kept = {(own.subject, own.time) for own in (*standing, *written)}
    return written, [old for old in stored if (old.subject, old.time) not in kept]


def _is_still_held(old: Finding, assignments: Assignments) -> bool:
    own = old.subject
    records = assignments.of_task(TaskKey(own.cluster, own.task, own.run), old.since, old.time + 1)
    return not own.task or any(own.host in ("", record.host) for record in records)


def _overlap(new: Finding, old: Finding) -> bool:
    """Whether they tell of the same trouble, of which the old one may not have known the task."""
    return (
        replace(new.subject, task="", run="") == replace(old.subject, task="", run="")
        and old.subject.task in ("", new.subject.task)
        and new.since < (old.closed or LAST_INSTANT)
        and old.since < (new.closed or LAST_INSTANT)
    )
