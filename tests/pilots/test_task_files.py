"""Inputs and results, through a real server and pilots that do not see the jobs' directories."""

import hashlib
import os
import random
import stat
import sys
from pathlib import Path

import pytest

import slotwise
from slotwise.common.batch_system import Size
from slotwise.queue import requests
from slotwise.queue.inputs import InputTree
from slotwise.queue.named_paths import in_lines
from tests.pilots.linked import LinkedQueue, private_network
from tests.queue.rig import kill, until


class Site(LinkedQueue):
    """Its nodes have `hidden`, but as another folder. They share all else."""

    def __init__(self, folder):
        super().__init__(folder)
        self.hidden, self.signals, self.cache = folder / "hidden", folder / "signals", folder / "site"
        for each in (self.hidden, self.signals, self.cache):
            each.mkdir()
        self.python = folder / "python"
        mount = f"mount -t tmpfs none {self.hidden} && mkdir {self.hidden}/same {self.hidden}/both"
        inside = f'{mount} && exec "$0" "$@"'
        self.python.write_text(f"#!/bin/sh\nexec unshare -m sh -c '{inside}' {sys.executable} \"$@\"\n")
        self.python.chmod(0o755)
        self.notices = []
        self.queue = slotwise.Queue(self.home.root, on_notice=self.notices.append)

    def pilot(self, **options):
        return self.joined(python=str(self.python), folder=str(self.cache), size=Size(2, 3600), **options)

    def sh(self, script, **options):
        return self.queue.submit(["sh", "-c", script], **options)

    def done(self, script, **options):
        """The output of a task that succeeds."""
        job = self.wait(self.sh(script, **options))
        assert job.state == "done", job.reason
        return self.printed(job.id)

    def failure(self, script, **options):
        job = self.wait(self.sh(script, **options))
        assert job.state == "failed"
        return job.reason

    def printed(self, job):
        return path.read_text() if (path := self.output_file(job)).exists() else ""

    def gate(self, name):
        """A line for the shell that says that it has been reached, and waits to be opened."""
        path = self.signals / name
        return f"touch {path}.reached; until [ -e {path} ]; do sleep 0.02; done"

    def reach(self, name):
        until((self.signals / f"{name}.reached").exists)

    def open(self, name):
        (self.signals / name).touch()


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with private_network():
        site = Site(tmp_path_factory.mktemp("files"))
        site.pilot()
        yield site
        site.close()


@pytest.fixture
def site(shared_site, request, monkeypatch):
    (
        directory := shared_site.hidden / request.node.name[-45:].replace("[", "").replace("]", "") / "job"
    ).mkdir(parents=True)
    monkeypatch.chdir(directory)
    shared_site.notices.clear()
    return shared_site


def write(path, text="", mode=0o644):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def tree(top="."):
    """Each file's text, each link's target, and None for a folder."""
    return {
        str(path.relative_to(top)): f"-> {path.readlink()}"
        if path.is_symlink()
        else None
        if path.is_dir()
        else path.read_text()
        for path in Path(top).rglob("*")
    }


def test_sharing_is_found_out_for_each_directory(site):
    (same := site.hidden / "same").mkdir()
    (shared := site.folder / "shared").mkdir()
    site.done("echo $PWD > where", cwd=same)
    site.done("echo $PWD > where", cwd=shared)
    assert tree(shared) == {"where": f"{shared}\n"}
    assert list(tree(same)) == ["where"]
    assert tree(same)["where"].startswith(str(site.folder / "tmp"))


def test_inputs_arrive_as_they_are_and_are_no_results(site):
    odd = os.fsdecode(b"data/-odd \xff\n*")
    write("data/tool", "#!/bin/sh\necho ran\n", 0o755), write(odd, "odd"), write("data/empty")
    write("../beside/x", "beside\n"), write("../linked", "linked\n"), write("unsent")
    far = write(site.hidden / "far/ref", "far\n")
    Path("data/hollow").mkdir()
    for name, target in (("within", "tool"), ("without", "../../linked"), ("broken", "none"), ("loop", "..")):
        Path("data", name).symlink_to(target if name != "loop" else Path("data").absolute())
    before, times = tree(), Path("data/tool").stat().st_mtime_ns
    script = f"data/within; cat data/without ../beside/x {far} $SLOTWISE_ROOT{far} data/-odd*; ls; "
    script += "readlink data/broken data/within; ls -d data/hollow data/empty; touch data/tool; rm data/empty"
    printed = site.done(script, inputs=["data", "../beside", far])
    expected = "ran linked beside far far odddata none tool data/empty data/hollow"
    assert printed.split() == expected.split()
    assert (tree(), Path("data/tool").stat().st_mtime_ns) == (before, times)


def test_results_come_home_with_their_modes_and_links(site):
    write("old", "old\n"), write("both/kept", "kept\n"), write("input", "1\n")
    script = "mkdir -p a/b both hollow; echo x > a/b/c; chmod 750 a/b/c; : > both/empty; echo new > old; "
    script += "echo 2 >> input; ln -s $PWD/a/b a/link; ln -s /etc out; mkfifo pipe; mkdir __pycache__"
    site.done(script, inputs="input")
    folders = dict.fromkeys(["a", "a/b", "both", "hollow"])
    files = {"a/b/c": "x\n", "both/empty": "", "both/kept": "kept\n", "old": "new\n", "input": "1\n2\n"}
    assert tree() == folders | files | {"a/link": "-> b"}
    assert stat.S_IMODE(Path("a/b/c").stat().st_mode) == 0o750


def test_a_result_may_be_named_by_its_absolute_path_and_in_a_folder_that_is_only_here(site):
    (home := site.hidden / "both").mkdir()
    (home / "out").mkdir()
    script = f"echo 1 > {home}/one; echo 2 > out/two; cd {home} && echo 3 > three; ls {home}/out"
    assert site.done(script, cwd=home) == "two\n"
    assert tree(home) == {"one": "1\n", "out": None, "out/two": "2\n", "three": "3\n"}


def test_each_line_has_a_clean_folder_with_its_script_and_unspoilt_inputs(site):
    write("input", "whole\n")
    write("own.sh", "ls > seen.$1; cat input >> seen.$1; [ $(($1 % 7)) != 0 ] || rm input\n")
    write("sub/other.py", "#!/bin/sh\necho other > ../other\n", 0o755)
    lines = [*(f"sh own.sh {n}" for n in range(60)), *["true"] * 200]
    assert site.queue.run(lines, inputs=["input"]).state == "done"
    assert {Path(f"seen.{n}").read_text().replace(f".{n}\n", "\n") for n in range(60)} == {
        "input\nown.sh\nseen\nwhole\n"
    }
    write("outer.sh", "cd sub && ./other.py\n")
    assert site.queue.run(["bash outer.sh"]).state == "done"
    assert Path("other").read_text() == "other\n"


def test_an_array_takes_each_tasks_own_input_and_one_that_is_missing_fails_only_its_task(site):
    for n in set(range(1, 41)) - {33}:
        write(f"in/{n:02}", str(n))
    job = site.wait(site.sh("cat in/$(printf %02d $SLOTWISE_TASK_ID)", array="1-40", inputs="in/%2a"))
    assert (job.done, job.reason) == (39, "task 33: cannot read the input 'in/33': No such file or directory")


def test_a_later_job_reads_what_an_earlier_one_wrote(site):
    first = site.sh("echo 1 > count")
    second = site.sh("echo 2 >> count", inputs="count", after=first)
    assert site.done("cat count", inputs="count", after=second) == "1\n2\n"
    with pytest.raises(slotwise.InputError, match="cannot read the input 'absent'"):
        site.sh("true", inputs="absent")


def test_tasks_that_clash_fail_and_lose_nothing(site):
    job = site.wait(
        site.sh("echo $SLOTWISE_TASK_ID | tee out > own.$SLOTWISE_TASK_ID; echo = > same", array="1-2")
    )
    (loser,) = (each.task for each in site.attempts(job.id) if each.outcome == "failed")
    aside, winner = f"slotwise-{job.id}_{loser}.1", 3 - loser
    assert "'out' has been written since the job started" in job.reason and aside in job.reason
    assert tree(aside) == {"out": f"{loser}\n", f"own.{loser}": f"{loser}\n", "same": "=\n"}
    assert {each.name for each in Path().iterdir()} == {aside, "out", f"own.{winner}", "same"}
    assert site.wait(site.sh("echo equal > equal", array="1-3")).state == "done"


def test_an_input_that_is_edited_meanwhile_is_not_overwritten(site):
    write("notes", "first\n")
    job = site.sh(f"echo task >> notes; {site.gate('edit')}", inputs="notes")
    site.reach("edit")
    write("notes", "mine, and newer\n")
    site.open("edit")
    assert "changed both by the task and here" in site.wait(job).reason
    assert tree() == {
        "notes": "mine, and newer\n",
        f"slotwise-{job}.1": None,
        f"slotwise-{job}.1/notes": "first\ntask\n",
    }


def test_nothing_lands_outside_the_directory(site):
    write("../outside/file", "safe\n")
    Path("folder").symlink_to("../outside"), Path("file").symlink_to("../outside/file")
    assert "leads out of the job's directory" in site.failure("mkdir folder; echo x > folder/new")
    assert "leads out of the job's directory" in site.failure("echo x > file")
    assert "it wrote '../escaped'" in site.failure("echo x > ../escaped")
    assert "it wrote '../outside" in site.failure("echo x > ../outside/file", inputs="../outside")
    assert (tree("../outside"), Path("../escaped").exists()) == ({"file": "safe\n"}, False)


def test_a_retry_replaces_its_own_files_and_a_failure_tells_of_input(site):
    write(".needed")
    job = site.sh("echo $SLOTWISE_ATTEMPT > log; cat .needed", retries=1)
    assert (site.wait(job).reason, Path("log").read_text()) == ("exit code 1", "2\n")
    (notice,) = site.ask(requests.Status([job]), requests.Listing).notices
    assert "--input" in notice and "'.needed'" in notice


def test_the_files_that_a_command_reads_go_along_but_not_those_that_it_writes(site):
    write("table", "b\na\n"), write("in/1.csv", "1\n"), write("in/2.csv", "2\n"), write("../x y", "x\n")
    write("sorted", "old\n"), write("made", "old\n"), write("hollow/unsent")
    script = (
        "ls; cat table in/*.csv '../x y' | sort > sorted; sort -o made < table; cd hollow && ls && : > new"
    )
    assert site.done(script).split() == ["hollow", "in", "table"]
    assert [tree()[name] for name in ("sorted", "made", "hollow/new")] == ["1\n2\na\nb\nx\n", "a\nb\n", ""]


def test_a_file_that_a_program_meant_to_extend_is_kept_when_it_is_replaced(site):
    write("out/a.log", "old\n"), write("out/b.log", "new\n")
    job = site.sh("mkdir -p out; for n in a b; do echo new >> out/$n.log; done")
    assert (site.wait(job).state, tree("out")) == ("done", {"a.log": "new\n", "b.log": "new\n"})
    notice = site.ask(requests.Status([job]), requests.Listing).notices[-1]
    assert tree(notice.partition("old ones are in ")[2].removesuffix(".")) == {
        "out": None,
        "out/a.log": "old\n",
    }


def test_a_file_that_is_too_large_to_keep_is_not_replaced_by_a_few_lines(site):
    with write("a.log").open("r+b") as large:
        large.truncate(65 << 20)
    assert "'a.log' is much larger here" in site.failure("n=a; echo new >> $n.log")
    (aside,) = Path().glob("slotwise-*/a.log")
    assert (Path("a.log").stat().st_size, aside.read_text()) == (65 << 20, "new\n")


def test_a_file_in_this_home_folder_is_not_sent_for_the_nodes(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(write(tmp_path / "data").parent))
    named = in_lines(b"cat ~/data $HOME/data ~/absent")
    assert InputTree(bytes(tmp_path)).add_named(named) == [b"~/data", b"$HOME/data"]


def test_a_python_script_has_the_modules_beside_it(site):
    write("code/main.py", "import os, first as f\nfrom package.inner import VALUE\nprint(f.VALUE + VALUE)")
    write("code/first.py", "from second import VALUE"), write("code/second.py", "VALUE = 1")
    write("code/package/__init__.py"), write("code/package/inner.py", "from third import VALUE")
    write("code/third.py", "VALUE = 2")
    assert site.done(f"{sys.executable} code/main.py") == "3\n"


def test_a_file_that_stays_here_is_named_although_the_task_succeeds(site):
    write("folder/data")
    job = site.wait(site.sh("ls folder | wc -l"))
    (notice,) = site.ask(requests.Status([job.id]), requests.Listing).notices
    assert (job.state, "leaves out 'folder'" in notice) == ("done", True)


@pytest.mark.parametrize("inputs", [[], ["."]])
def test_many_tasks_append_to_one_file_and_it_keeps_what_it_had(site, inputs):
    write("log", "old\n")
    lines = [f"echo {n} >> log; echo same | tee -a new" for n in range(20)]
    assert site.queue.run(lines, inputs=inputs).state == "done"
    first, *rest = Path("log").read_text().split()
    assert (first, sorted(map(int, rest)), tree()["new"]) == ("old", list(range(20)), "same\n" * 20)
    site.done("rm log; echo 1 >> log; echo 2 > new; echo 3 >> new")
    assert tree() == {"log": "1\n", "new": "2\n3\n"}


def test_a_task_that_names_anothers_result_does_not_overwrite_it(site):
    job = site.sh("echo $SLOTWISE_TASK_ID | dd of=out", array="1-2%1")
    assert "'out' has been written since the job started" in site.wait(job).reason
    assert Path("out").read_text() == "1\n"


def test_the_files_of_a_killed_task_are_set_aside_and_those_of_a_cancelled_one_dropped(site):
    reason = site.failure("echo half > result; kill -USR1 $$")
    (aside,) = Path().iterdir()
    assert (aside.name in reason, tree(aside)) == (True, {"result": "half\n"})
    job = site.sh(f"echo half > result; {site.gate('cancel')}")
    site.reach("cancel")
    site.change("cancel", job)
    assert (site.wait(job).state, list(Path().iterdir())) == ("cancelled", [aside])


def test_limits_are_refused_before_anything_is_sent(site):
    assert "more than 100 GB" in site.failure("truncate -s 101G sparse")
    assert tree() == {}
    with Path("sparse").open("wb") as file:
        file.truncate(101 << 30)
    with pytest.raises(slotwise.InputError, match="more than 100 GB"):
        site.sh("true", inputs="sparse")


def test_output_files_are_written_here_and_a_function_is_refused_in_words(site):
    elsewhere = site.hidden / "logs/err-%a"
    site.wait(site.sh("echo out; echo err >&2", output="out-%a", error=elsewhere, array=[4]))
    assert (tree(), tree(site.hidden / "logs")) == ({"out-4": "out\n"}, {"err-4": "err\n"})
    with slotwise.Executor(home=site.home.root, pilots=True) as executor:
        assert "does not share" in str(executor.submit(abs, -1).exception())


def test_a_spoilt_cache_is_mended(site):
    write("input", "true text\n")
    site.done("true", inputs="input")
    (cached,) = site.cache.glob(f"files/*/{hashlib.sha256(b'true text' + bytes([10])).hexdigest()}")
    cached.write_text("fake text\n")
    assert site.done("cat copy", inputs=write("copy", "true text\n")) == "true text\n"


def test_large_files_survive_the_loss_of_the_link_and_of_the_server(site):
    Path("block").write_bytes(block := random.Random(1).randbytes(3_000_017))
    job = site.sh(f"for _ in $(seq 8); do cat block; done > big; echo >> {site.signals}/runs", inputs="block")
    for lose in (lambda: (site.kill_hub(), site.start_hub()), lambda: kill(site.server().pid)):
        until(lambda: Path("big").exists() or list(Path().glob(".slotwise-*/big")))
        lose()
        site.connection.close()
    assert (site.wait(job).state, site.lines("signals/runs")) == ("done", [""])
    assert Path("big").read_bytes() == block * 8
    assert sorted(each.name for each in Path().iterdir()) == ["big", "block"]
