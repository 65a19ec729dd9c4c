from tests.end_to_end.cluster import gpu_line
from tests.helpers import at
from trainmon_processor.config import Limits
from trainmon_processor.runners.worker.intake import Intake


def refused(intake, *lines):
    _, refusals = intake.read(b"".join(lines), at(300))
    return [refusal.text + b"\n" for refusal in refusals]


def test_known_series_outlast_a_flood_and_old_ones_make_room_after_five_minutes():
    intake = Intake(Limits(series_per_host=2))
    assert not refused(intake, gpu_line("n1", 0, 1, 0), gpu_line("n1", 0, 1, 1))
    newcomer = gpu_line("n1", 10, 1, 2)
    assert refused(intake, newcomer, gpu_line("n1", 10, 1, 0)) == [newcomer]
    assert not refused(intake, gpu_line("n1", 300, 1, 2), gpu_line("n1", 300, 1, 3))


def test_a_record_of_countless_lines_is_refused_whole():
    _, (refusal,) = Intake(Limits()).read(b"x\n" * 10**6, at(0))
    assert "over 100000 lines" in refusal.reason
