"""`slotwise logs` and `Queue.output`, for jobs whose tasks write to files of their own."""

import pytest

from slotwise import Queue
from slotwise.errors import InputError, OutputError
from slotwise.queue.messages import Files
from tests.queue.rig import until


def test_a_file_that_tasks_share_is_read_once_and_missed_by_name(rig):
    job = rig.submit("echo $SLOTWISE_TASK_ID", tasks=3, files=Files(b"all", appends=True))
    rig.wait(job)
    queue = Queue()
    assert sorted(queue.output(job).split()) == ["1", "2", "3"]
    assert queue.output(job, "err") == queue.output(job) == b"".join(p.data for p in queue.read(job)).decode()
    assert queue.logs(job)[0].path() == rig.folder / "all"
    (rig.folder / "all").rename(rig.folder / "moved")
    with pytest.raises(OutputError, match=f"its stdout went to {rig.folder}/all, which is missing"):
        queue.output(job)
    (rig.folder / "moved").rename(rig.folder / "all")
    rig.change("forget", job)
    assert len(rig.lines("all")) == 3


def test_following_starts_again_when_a_retry_empties_the_file(rig):
    script = "seq -f $SLOTWISE_ATTEMPT-%g $SLOTWISE_ATTEMPT; until [ -e go ]; do sleep 0.05; done; false"
    job = rig.submit(script, retries=1, files=Files(b"out"))
    until(lambda: rig.lines("out"))
    pieces = Queue().read(job, follow=True)
    assert next(pieces).data == b"1-1\n"
    (rig.folder / "go").touch()
    assert b"".join(piece.data for piece in pieces) == b"2-1\n2-2\n"
    assert [piece.data for piece in Queue().read(job, tail=1)] == [b"2-2\n"]
    with pytest.raises(InputError, match="as did a later one"):
        Queue().output(job, attempt=1)
