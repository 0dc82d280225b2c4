"""The script that makes a pilot an unprivileged HTCondor startd in somebody's pool."""

import re
import shlex
from importlib.resources import files
from typing import Final

from slotwise.common.batch_system import Size
from slotwise.formats.settings.guests import PoolTable

TAG: Final = "SlotwiseGlidein"
END: Final = "SlotwiseEnd"
TOKEN: Final = "pool-token"
PASSWORD: Final = "pool-password"
LIMITS: Final = ("AllowedExecuteDuration", "AllowedJobDuration", "MaxRuntime")
MEMORY_STEP: Final = 128
WORK: Final = "JobUniverse == 5 && SlotwisePilot is undefined"
"""A job that a glidein may run. Pilots that wait in the same pool are not among them."""

_STRING_OR_SCOPE: Final = re.compile(r'("(?:[^"\\]|\\.)*")|\bMY\.', re.IGNORECASE)


def script(pool: PoolTable, constraint: str, site: str, size: Size) -> str:
    config = "\n".join([*_slot(size), *_policy(pool, constraint, site), *_security(pool), *pool.config])
    return f"settings={shlex.quote(config)}\n{files(__package__).joinpath('glidein.sh').read_text()}"


def update_interval(pool: PoolTable) -> int:
    return max(1, min(60, pool.idle_timeout // 4))


def _slot(size: Size) -> list[str]:
    share = f"$(DETECTED_MEMORY) * min({{{size.cpus}, $(DETECTED_CORES)}}) / $(DETECTED_CORES)"
    return [
        f"NUM_CPUS = {size.cpus}",
        f"MEMORY = {size.memory or share}",
        "use feature : GPUs" if size.gpus else "STARTD_DETECT_GPUS =",
        "SLOT_TYPE_1 = 100%",
        "SLOT_TYPE_1_PARTITIONABLE = true",
        "NUM_SLOTS_TYPE_1 = 1",
        f"MODIFY_REQUEST_EXPR_REQUESTMEMORY = quantize(RequestMemory, {{{MEMORY_STEP}}})",
    ]


def _policy(pool: PoolTable, constraint: str, site: str) -> list[str]:
    limits = ", ".join(f"(TARGET.{name} ?: 1e12)" for name in LIMITS)
    stated = " || ".join(f"TARGET.{name} isnt undefined" for name in LIMITS)
    of_job = _STRING_OR_SCOPE.sub(lambda found: found[1] or "TARGET.", constraint).replace("$", "$(DOLLAR)")
    name = re.sub(r"[^\w.-]", "_", site, flags=re.ASCII)
    return [
        f'SlotwiseSite = "{name}"',
        "IS_GLIDEIN = true",
        f"STARTD_ATTRS = {TAG} {END} SlotwiseSite IS_GLIDEIN",
        f"JOB_TIME = ifThenElse({stated}, min({{{limits}}}), {pool.time})",
        f"START = {WORK} && ({of_job}) && time() + $(JOB_TIME) <= $({END})",
        "IS_OWNER = false",
        f"STARTD_NOCLAIM_SHUTDOWN = {pool.idle_timeout}",
        f"UPDATE_INTERVAL = {update_interval(pool)}",
        f"STARTD.DAEMON_SHUTDOWN_FAST = time() > $({END})",
        "MASTER.DAEMON_SHUTDOWN_FAST = STARTD_StartTime =?= 0",
    ]


def _security(pool: PoolTable) -> list[str]:
    """It obeys only its own daemons and a schedd that the pool has matched with it."""
    methods = ["IDTOKENS"] * bool(pool.token_file) + ["PASSWORD"] * bool(pool.password_file)
    return [
        f"COLLECTOR_HOST = {pool.collector}",
        "CCB_ADDRESS = $(COLLECTOR_HOST)",
        f"SEC_DEFAULT_AUTHENTICATION_METHODS = {' '.join(methods) or 'IDTOKENS'}",
        "SEC_CLIENT_AUTHENTICATION_METHODS = $(SEC_DEFAULT_AUTHENTICATION_METHODS)",
        *(f"SEC_DEFAULT_{feature} = REQUIRED" for feature in ("AUTHENTICATION", "INTEGRITY", "ENCRYPTION")),
        "SEC_TOKEN_DIRECTORY = $(LOCAL_DIR)/tokens",
        "SEC_TOKEN_SYSTEM_DIRECTORY = $(LOCAL_DIR)/tokens",
        "SEC_PASSWORD_DIRECTORY = $(LOCAL_DIR)/passwords",
        "SEC_PASSWORD_FILE = $(LOCAL_DIR)/passwords/POOL",
        "SEC_USE_FAMILY_SESSION = false",  # or a collector on the same host rejects its updates
        "TRUSTED = condor@child condor@parent condor@family submit-side@matchsession",
        *(f"ALLOW_{level} = $(TRUSTED)" for level in ("READ", "WRITE", "DAEMON")),
    ]
