from slotwise.queue.home import Disk
from slotwise.queue.messages import Ended, Stop
from tests.queue.runner.driver import eventually, fill, is_alive


def test_only_a_stream_that_is_written_to_has_a_private_file(runner):
    assert runner.run("echo a; echo b > /dev/stdout; echo c", umask=0).printed
    assert not runner.run("true").printed
    modes = {
        str(path.relative_to(runner.output)): path.stat().st_mode & 0o777 for path in runner.output.rglob("*")
    }
    assert modes == {"1": 0o700, "1/0": 0o700, "1/0/0.1.out": 0o600}
    assert runner.printed(1) == "a\nb\nc\n"


def test_long_output_is_whole(runner):
    runner.run("seq 300000; seq 300000 >&2")
    expected = "".join(f"{number}\n" for number in range(1, 300_001))
    assert runner.printed(1) == runner.printed(1, stream="err") == expected


def test_a_full_disk_holds_a_task_up_and_loses_nothing(launched, small_disk):
    runner = launched(output=small_disk / "output")
    ballast = fill(small_disk)
    long, short = runner.start("head -c 500000 /dev/zero"), runner.start("echo $$ > pid; echo a")
    pid = runner.pid_in("pid")
    eventually(lambda: not is_alive(pid))
    assert runner.run("true").outcome == "done"
    assert [report.seat for report in runner.reports if isinstance(report, Ended)] == [3]
    ballast.unlink()
    assert [runner.wait(Ended, seat).note for seat in (long, short)] == ["", ""]
    assert (runner.printed(long), runner.printed(short)) == ("\0" * 500_000, "a\n")


def test_a_task_held_up_by_a_full_disk_can_be_cancelled(launched, small_disk):
    runner = launched(output=small_disk / "output")
    seat = runner.start("yes")
    eventually(lambda: Disk.of(small_disk).room < 1 << 16)
    runner.run("true")
    runner.send(Stop(seat, "cancelled"))
    ended = runner.wait(Ended, seat)
    assert (ended.outcome, ended.note) == ("cancelled", "some output was dropped: No space left on device")


def test_output_that_can_never_be_written_fails_a_task_without_holding_it_up(runner):
    (runner.output / "1").write_text("not a folder")
    ended = runner.run("seq 100000")
    assert (ended.outcome, ended.printed, ended.note) == (
        "failed",
        False,
        "some output was dropped: Not a directory",
    )
