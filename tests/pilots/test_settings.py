"""Which variables are taken for secrets, and which of Slurm's clusters a site is."""

from pathlib import Path

import pytest

from slotwise import InputError
from slotwise.common.secrets import withheld
from slotwise.formats.settings.document import SettingError
from slotwise.formats.settings.pilots import read_pilots, site_mark

SECRET_NAMES = """CLOUD_KEY AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID GITHUB_TOKEN PGPASSWORD MYSQL_PWD
    DB_PASS SSHPASS openai_api_key WANDB_APIKEY SENTRY_DSN GH_PAT SLURM_JWT NPM_AUTH AZURE_CREDENTIALS
    BW_SESSION API_KEY2 OP_SESSION_my SLACK_WEBHOOK_URL DBPASS GITHUB_TOKEN_RO SQL_CONN_STR KEY"""
SECRET_VALUES = [
    "postgres://me:made-up@db/x",
    "redis://:made/up@cache:6379",
    "https://" + "0a" * 16 + "@sentry/1",
    "me:made-up@proxy:3128",
    "Driver=x;Uid=me;Pwd=made-up",
    "--user me --password made-up",
    '{"api_key": "made-up"}',
    "sk-" + "0a" * 16,
    "-----BEGIN EC PRIVATE KEY-----",
    "Server=db;Password=made-up",
    "Authorization: Bearer made-up-made-up",
    "https://store/blob?sv=1&sig=made-up",
    "ghp_" + "aB3" * 12,
    "AKIA" + "X" * 16,
    "eyJ" + "aB3" * 12,
]
PLAIN = """PWD=/a OLDPWD=/b MAX_TOKENS=many TOKENIZERS_PARALLELISM=x KEYBOARD=us MONKEY=a AUTHOR=me PASSES=two
    SORT_KEY=3 USE_AUTH=false SSH_KEY_FILE=/k URL=https://host:8080/a@b GIT=git@host:a/b
    MODEL=sk-learn-random-forest-baseline-2 KEY_COLUMN=id SORT_KEY2=0 BATCH_KEY=donor EOS_TOKEN=</s> PASS=2
    SESSION=ses-01 TOKEN_TYPE=word PRIVATE_DATA=/data OS_AUTH_URL=https://host/v3 SSH_AUTH_SOCK=/tmp/agent
    GOOGLE_APPLICATION_CREDENTIALS=/home/me/gcp.json XDG_SESSION_ID=c2 DESKTOP_SESSION=gnome PASS_RATE=0.5
    SECRETOME=human IMAGE=ubuntu:22.04@sha256:0a SOURCE=docker://ubuntu:22.04@sha256:0a SAS_HOME=/opt/sas
    COMMIT=0123456789abcdef0123456789abcdef01234567 EMPTY_TOKEN= SLOTWISE_GPUS=GPU-0a1b2c3d-0000-0000"""


def test_secrets_are_known_by_name_or_by_value_unless_named():
    secrets = dict.fromkeys(SECRET_NAMES.encode().split(), b"made-up") | {b"ROOT_PASSWORD": b"1234"}
    secrets |= {b"V%d" % number: value.encode() for number, value in enumerate(SECRET_VALUES)}
    plain = dict(each.split(b"=") for each in PLAIN.encode().split())
    plain |= {b"ARGS": b"--max_token=512 --pad_token=<pad>"}
    plain |= {b"BASH_FUNC_get_secret%%": b'() { local token=$1 password="$2"; curl https://$u:$p@host; }'}
    secrets |= {b"BASH_FUNC_db%%": b"() { mysql --password=made-up; }", b"API_URL": b"http://me:made-up@host"}
    assert withheld(secrets | plain, []) == sorted(secrets)
    assert withheld(secrets, ["*"]) == []


def site(table=None, **settings):
    return read_pilots(table or {}, {"a": {"kind": "slurm", **settings}}, Path()).sites["a"]


def test_a_site_is_on_the_cluster_that_its_options_or_else_the_variable_name(monkeypatch):
    assert (site().cluster, site_mark("campus", site())) == ("", "4e047b")
    monkeypatch.setenv("SLURM_CLUSTERS", "far")
    assert [site().cluster, site(ssh="login").cluster, site({"slurm_cluster": ""}).cluster] == ["far", "", ""]
    assert site_mark("campus", site()) != "4e047b"
    for options in (["-M", "near"], ["-Mnear"], ["--clusters=near"], ["--cluster", "near"]):
        assert site(options=options).cluster == "near"


@pytest.mark.parametrize("several", ["a,b", "all"])
def test_several_clusters_are_refused(monkeypatch, several):
    with pytest.raises(SettingError, match="must name one cluster"):
        site(options=[f"--clusters={several}"])
    monkeypatch.setenv("SLURM_CLUSTERS", several)
    with pytest.raises(InputError, match="must name one cluster"):
        site()


def test_a_relay_is_an_address_or_off():
    def relay(value):
        return (
            read_pilots({}, {"far": {"kind": "slurm", "ssh": "login", "relay": value}}, Path())
            .sites["far"]
            .relay
        )

    assert [relay(each) for each in ("ib0:5000", ":5000", False, "False", True)] == [
        "ib0:5000",
        ":5000",
        False,
        False,
        True,
    ]
    with pytest.raises(SettingError, match="expected HOST, HOST:PORT"):
        relay("login:99999")
