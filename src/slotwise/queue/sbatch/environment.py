"""What `--export` and its kin pass on to a job or a step.

### The path

A job has these commands first on its path, and their folder in `SLOTWISE_SLURM_COMMANDS`. If a profile, a
`source` or an assignment takes them off, or puts a real Slurm's before them, every bash of the job puts them
back. It does so through `BASH_ENV` and traps, and your own `BASH_ENV` is still read. A script for `sh`, `zsh`
or `ksh` gets them back after its profiles, and as aliases if it changes its path.

Where they stay lost, as in a Python script that sets `PATH`, a real Slurm's command does not reach its
cluster. `SLURM_CONF` names a file that makes it fail and say why. To call a real Slurm on purpose, give the
command's full path, and unset `SLURM_CONF` or set it to `$SLOTWISE_SLURM_CONF`, which has your own value.
"""

import os
from typing import Final

from slotwise.queue.sbatch.options import OptionError, Options
from slotwise.slurm import BASH_ENV, COMMANDS_FOLDER, SLURM_CONF

Environment = dict[bytes, bytes]
_ALWAYS: Final = (b"SLURM_", b"SLOTWISE_")
_LOGIN_PATH: Final = b"/usr/local/bin:/usr/bin:/bin"
_LOGIN_SECONDS: Final = 120
_SETS_PATH: Final = (b"PATH=", b"PATH+=", b"eval ", b"module ", b"conda ", b"spack ")


def own_environment() -> Environment:
    """As this program was given it. Python adds LC_CTYPE to its own where the locale is C."""
    environment = dict(os.environb)
    if b"LC_CTYPE" in environment:
        given = _parsed(_read("/proc/self/environ"))
        environment |= {b"LC_CTYPE": given.get(b"LC_CTYPE", b"")}
        if b"LC_CTYPE" not in given:
            del environment[b"LC_CTYPE"]
    return environment


def job_environment(options: Options, own: Environment) -> Environment:
    """As in Slurm, a job that is not given all of the submitter's variables has those of a login."""
    wanted = options.get("export", "ALL")
    if source := options.get("export-file"):
        try:
            listed = _parsed(_read(int(source) if source.isdecimal() else source))
        except OSError as error:
            raise OptionError(f"Could not read --export-file {source}: {error.strerror}") from None
        return exported(options.get("export", "NIL"), own) | listed
    has_login = "get-user-env" in options or needs_login(wanted)
    return (_login_environment() if has_login else {}) | exported(wanted, own)


def needs_login(wanted: str) -> bool:
    return {"ALL", "NIL"}.isdisjoint(map(str.upper, _items(wanted)))


def exported(wanted: str, own: Environment) -> Environment:
    """From `ALL`, `NONE`, `NIL`, and names with or without values. As in sbatch, a later item wins."""
    environment = {name: value for name, value in own.items() if name.startswith(_ALWAYS)}
    for item in _items(wanted):
        name, has_value, value = os.fsencode(item).partition(b"=")
        if item.upper() == "ALL":
            environment |= own
        elif name and (has_value or name in own):
            environment[name] = value if has_value else own[name]
    return environment


def step_environment(wanted: str, own: Environment) -> Environment:
    """As in srun, `ALL` wins wherever it stands, so a step sees what the script has changed."""
    return exported(wanted, own) | (own if "ALL" in map(str.upper, _items(wanted)) else {})


def with_commands(environment: Environment, folder: bytes, script: bytes = b"") -> Environment:
    """The job's `srun` must be the one in that folder, and not another Slurm's or none."""
    path = environment.get(b"PATH", _LOGIN_PATH)
    first = next((each for each in path.split(b":") if os.access(each + b"/srun", os.X_OK)), None)
    if first is None or os.path.realpath(first) != os.path.realpath(folder):
        environment = environment | {b"PATH": folder + b":" + path}
    environment = environment | {COMMANDS_FOLDER.encode(): folder}
    if any(word in script for word in _SETS_PATH):
        environment[b"SLOTWISE_WATCH_PATH"] = b"1"
    for name, file in ((b"BASH_ENV", BASH_ENV.encode()), (b"SLURM_CONF", SLURM_CONF.encode())):
        if os.access(ours := folder + b"/" + file, os.R_OK):
            if not (own := environment.get(name, b"")).endswith(file):
                environment[b"SLOTWISE_" + name] = own
            environment[name] = _escaped(ours) if name == b"BASH_ENV" else ours
    return environment


def _escaped(file: bytes) -> bytes:
    """Bash expands the name in BASH_ENV."""
    for special in (b"\\", b"$", b"`"):
        file = file.replace(special, b"\\" + special)
    return file


def _items(text: str) -> list[str]:
    """Those between commas, which quotes protect."""
    items, quote = [""], ""
    for letter in text:
        if letter == quote or (not quote and letter in "'\""):
            quote = "" if quote else letter
        elif letter == "," and not quote:
            items.append("")
        else:
            items[-1] += letter
    return items


def _login_environment() -> Environment:
    import pwd
    import subprocess

    try:
        user = pwd.getpwuid(os.getuid())
    except KeyError:
        return {b"PATH": _LOGIN_PATH}
    shell, home = user.pw_shell or "/bin/sh", os.environ.get("HOME", user.pw_dir)
    known = {"HOME": home, "USER": user.pw_name, "LOGNAME": user.pw_name, "SHELL": shell}
    least = {os.fsencode(name): os.fsencode(value) for name, value in known.items()} | {b"PATH": _LOGIN_PATH}
    try:
        printed = subprocess.run(
            ["-" + shell.rpartition("/")[2], "-c", r"printf '\0\0'; env -0"],
            executable=shell,
            input=b"",
            capture_output=True,
            env=least,
            timeout=_LOGIN_SECONDS,
            start_new_session=True,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return least
    return least | _parsed(printed.partition(b"\0\0")[2])  # a profile may print something first


def _read(file: str | int) -> bytes:
    with open(file, "rb") as opened:  # noqa: PTH123 - it may be a descriptor
        return opened.read()


def _parsed(listing: bytes) -> Environment:
    pairs = (each.partition(b"=") for each in listing.split(b"\0"))
    return {name: value for name, is_pair, value in pairs if name and is_pair}
