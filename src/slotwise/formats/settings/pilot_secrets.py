"""Which environment variables look like secrets, and so stay on this machine unless a site names them."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Final

_PASSWORD: Final = re.compile(rb"PASSW(OR)?D|PASSPHRASE|SECRET|(^|_|SSH)PASS\d*(_|$)|_(PWD?|PIN)$")
_CREDENTIAL: Final = re.compile(
    rb"(TOKEN|(?<!MON)(?<!HOT)KEY|CREDENTIALS?|COOKIE|WEBHOOK)\d*(_|$)"
    rb"|(^|_)(KEYS|CREDS?|O?AUTH|AUTHORIZATION|BEARER|JWT|PAT|DSN|SAS|SESSION|PRIVATE|CONNECTION_STRING)(_|$)"
)
_OF_A_FILE: Final = re.compile(rb"_(FILE|PATH|DIR)$")
_SETTING: Final = re.compile(rb"[\d.]{0,7}|true|false|yes|no|on|off", re.IGNORECASE)
_SECRET_VALUE: Final = re.compile(
    rb"://[^/\s:@]{0,200}:[^/\s@]{1,500}@|PRIVATE KEY(| BLOCK)-----|hooks\.slack\.com/"
    rb"|(?i:(password|passwd|token|secret|(api|access|account)[-_]?key|[?&]sig)\"?\s?[=:]\s?[^\s:]|\bbearer\s\S{8})"
    rb"|\b(gh[pousr]_|github_pat_|glpat-|hf_|[rs]k[-_]|xox[a-z]-|pypi-|npm_|AIza|eyJ)(?=[\w-]{0,60}[A-Z\d])[\w-]{20}"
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
    if not value or _OF_A_FILE.search(name):
        return False
    return bool(_PASSWORD.search(name) or (_CREDENTIAL.search(name) and not _SETTING.fullmatch(value)))
