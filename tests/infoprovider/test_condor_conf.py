import subprocess

import pytest

from slotwise.errors import InputError
from slotwise.formats.ldif_entries import entry, format_entries, read_entries, split_dn
from slotwise.formats.shell import parse_variables
from slotwise.infoprovider.condor_conf import read_provider_config

BASE = "deployment=queue_to_schedd\noutputformat=glue1\nglue1_ldif_file=ce.ldif\n"


@pytest.fixture
def read(tmp_path):
    def config(text):
        (tmp_path / "condor.conf").write_bytes(text.encode())
        return read_provider_config(tmp_path / "condor.conf", needs_static=True)

    return config


@pytest.mark.parametrize(
    "text",
    [
        "x=plain # comment",
        "x=a#b",
        "x='a $b `c`'\"d e\"\\ f",
        'a=/etc; x="$a/${a}/${unset_name:-other}/\\$a"',
        "export x=1 y=2",
        "x=1\nexport x",
        "declare -a x=( a 'b c' # one\n  d\n)",
        "x=(a b); x+=(c)",
        "x=a\\\nb",
        "x=a; x+=b",
        "x=",
    ],
)
def test_assignments_mean_what_they_do_in_bash(text):
    script = f"{text}\nprintf '%s\\n' \"${{x[@]}}\""
    expected = subprocess.run(["bash", "-c", script], capture_output=True, text=True, check=True).stdout
    assert parse_variables(text, "conf")["x"].words == expected.splitlines()


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("x=$(touch ran)", "commands are not run"),
        ('x="$(touch ran)"', "commands are not run"),
        ("x=`date`", "commands are not run"),
        ("touch ran", "commands are not run"),
        ("x=1 touch ran", "commands are not run"),
        (". other.conf", "commands are not run"),
        ("x = 1", "no space around ="),
        ("x='open", "never closed"),
        ("queues=(a b", "no closing parenthesis"),
        ("long_MaxCPUTime=2h", "number of minutes"),
        ("long_GlueStatus=Open", "one of Production"),
        ("deployment=other", "must be queue_to_schedd or"),
        ("query_timeout=0", "from 1 to"),
        ("x=ab" + "; x=$x$x" * 40, "expand to more than"),
    ],
)
def test_a_bad_line_is_named(line, problem, read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=f"condor.conf:4: .*{problem}"):
        read(BASE + line)
    assert not (tmp_path / "ran").exists()


def test_a_file_saved_on_windows_reads_the_same(read):
    assert read("\ufeff" + BASE.replace("\n", "\r\n\r\n")) == read(BASE)


def test_settings_find_queues_whose_names_bash_cannot_spell(read):
    config = read(BASE + "long_mem__MaxCPUTime=1\n8nh_MaxCPUTime=2\nq_cm_org__MaxWallclockTime=3")
    assert config.settings_of("long-mem", ["long-mem"]) == {"MaxCPUTime": "1"}
    assert config.settings_of("long-mem", ["long-mem", "long_mem"]) == {}
    assert config.settings_of("8nh@cm", []) == {"MaxCPUTime": "2"}
    assert config.settings_of("q@cm.org", []) == {"MaxWallClockTime": "3"}


def test_only_htcondors_variables_reach_the_bindings(read):
    config = read(BASE + "export CONDOR_CONFIG=/a _CONDOR_X=1 PATH=/b")
    assert config.environment == {"CONDOR_CONFIG": "/a", "_CONDOR_X": "1"}


def test_static_files_may_be_untidy(tmp_path):
    path = tmp_path / "static.ldif"
    path.write_bytes(
        b"\xef\xbb\xbfversion: 1\r\n# a\r\nDN:a=1,\r\n o=x\r\nb: 2 \r\n  \r\ndn: a=2\r\ndn:: YT0z"
    )
    assert read_entries(path) == [("a=1,o=x", {"b": ["2"]}), ("a=2", {}), ("a=3", {})]
    path.write_text("dn: a=1\n\ndn: a=2\nstray\n")
    with pytest.raises(InputError, match=r"static.ldif:3: .*lacks its colon"):
        read_entries(path)


def test_a_value_cannot_forge_a_line(tmp_path):
    written = entry("a=1", {"b": "x\ndn: o=other", "c": " é", "d": ""})
    (tmp_path / "out.ldif").write_text(format_entries([written]))
    assert read_entries(tmp_path / "out.ldif") == [("a=1", {"b": ["x\ndn: o=other"], "c": [" é"]})]


def test_a_dns_escapes_are_undone():
    assert split_dn(r"GlueID = a\,b\c3\a9,o=grid") == ("glueid", "a,bé", "o=grid")
