"""Which environment variables look like secrets, and so stay on this machine unless a site names them.

## Secrets

A job's variables travel to the pilot that runs it. Those that look like secrets never go to a site with
`ssh`, a `grid_resource` or `shared_files = false`, unless its `send_variables` names them. A secret is known
by its name, such as `API_KEY`, `HF_TOKEN` or `PGPASSWORD`, or by its value, such as a URL with a password.
Names such as `SORT_KEY`, `KEY_COLUMN`, `EOS_TOKEN` and `SSH_KEY_FILE` are not taken for secrets. `run`,
`wait` and `status` name the variables that stayed.
"""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Final

_PASSWORD: Final = re.compile(
    rb"PASSW(OR)?D|PASSPHRASE|SECRET(?!AR|OM|ION)|(^|_|SSH|PG|DB)PASS\d*(_|$)|_(PWD?|PIN)$"
)
_CREDENTIAL: Final = re.compile(
    rb"(TOKEN|KEY|CREDENTIALS?|COOKIE|WEBHOOK(_URL)?)\d*(_|$)|_(SESSION|(API|ACCESS|AUTH)_TOKENS)$"
    rb"|(^|_)(KEYS|CREDS?|O?AUTH|AUTHORIZATION|BEARER|JWT|PAT|DSN|SAS|(OP|BW)_SESSION|CONN(ECTION)?_?STR(ING)?)(_|$)"
)
_ORDINARY_NAME: Final = re.compile(
    rb"^BASH_FUNC_|(MON|HOT|TUR)KEY$"
    rb"|(?<!WEBHOOK)_(FILE|PATH|DIR|SOCK|URL|URI|HOST|USER|USERNAME|NAMES?|TYPE|MODE|METHOD|BACKEND|FORMAT"
    rb"|COL|COLUMNS?|FIELDS?|PREFIX|SEP|SIZE|LEN|LENGTH|LIMIT|BUDGET|COUNT|RATE|THRESHOLD)$"
    rb"|(^|_)(SORT|GROUP|JOIN|MERGE|INDEX|ID|ROW|CACHE|PARTITION|BATCH|LABEL|TARGET|INPUT|OUTPUT|TEXT|DATA"
    rb"|DATASET|MODEL|METRIC|CONFIG|OBJECT|FOREIGN|PUBLIC)_KEYS?$"
    rb"|(^|_)(BOS|EOS|PAD|UNK|SEP|CLS|MASK|STOP|START|END)_TOKEN(_ID)?$"
    rb"|(^|_)(DESKTOP|MRI|SCAN|TMUX|SUBJECT)_SESSION$|^(CPU|GPU|I_MPI|LIKWID)_PIN$|^PAT_ID$"
    rb"|^SAS_(?!TOKEN|KEY|PASS)"
)
"""It has such a word in another sense, or names something about a secret. Only its value can tell."""
_SWITCH: Final = re.compile(rb"\d{0,2}|true|false|yes|no|on|off|none", re.IGNORECASE)
_NUMBER_OR_PATH: Final = re.compile(rb"[\d.]{0,7}|[~.]{0,2}/[\w/-]*\.[\w./-]+")
_SECRET_VALUE: Final = re.compile(
    rb"://([^/\s:@]{0,200}:(?![$\d]+/|\$)[^\s@]{1,500}|\w{20,200})@(?!sha256:)"
    rb"|^[\w.-]{1,100}:[^\s@/]{1,200}@(?!sha256:)[\w.-]+[:(]"
    rb"|PRIVATE KEY(| BLOCK)-----|hooks\.slack\.com/|discord\.com/api/webhooks/"
    rb"|(?i:(password|passwd|;pwd|secret)[\"']?\s?[=:]\s?[\"']?[^\s:$\"']"
    rb"|--password [^\s$\"'-]|\bbearer\s[\w.-]{8}"
    rb"|(token|(api|access|account)[-_]?key|[?&](sig|signature))[\"']?\s?[=:]\s?[\"']?[\w%+/-]{6})"
    rb"|\b(gh[pousr]_|github_pat_|glpat-|hf_|[rs]k[-_]|xox[a-z]-|pypi-|npm_|AIza|eyJ)"
    rb"(?=[\w-]{0,60}([A-Z]|[a-z\d]{20}))[\w-]{20}"
    rb"|\bA[KS]IA[A-Z\d]{16}"
)


def withheld(variables: Mapping[bytes, bytes], sent: Sequence[str]) -> list[bytes]:
    """The names of those that look like secrets and match none of the shell patterns in `sent`."""
    return sorted(
        name
        for name, value in variables.items()
        if _is_secret(name.upper(), value) and not any(fnmatchcase(name, each.encode()) for each in sent)
    )


def _is_secret(name: bytes, value: bytes) -> bool:
    if _SECRET_VALUE.search(value):
        return True
    if _SWITCH.fullmatch(value) or _ORDINARY_NAME.search(name):
        return False
    return bool(_PASSWORD.search(name) or (_CREDENTIAL.search(name) and not _NUMBER_OR_PATH.fullmatch(value)))
