"""The host's LDAP server and client in a grid's sandbox, whose root has neither."""

import re
import shutil
import subprocess

from tests.testbed.components import SYSTEM_PATH, require_programs
from tests.testbed.slapd import Directory


class _Beside:
    """Runs the host's programs on the sandbox's network, with a /srv of their own."""

    def __init__(self, sandbox):
        self.folder, self._enter = sandbox.folder / "bdii", sandbox.beside()
        self.folder.mkdir()

    def run(self, *command, check=True, input=""):
        mount = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /srv && exec "$@"', self.folder]
        words = [*self._enter, *mount, *command]
        return subprocess.run(
            words, input=input, check=check, capture_output=True, text=True, env={"PATH": SYSTEM_PATH}
        )


def start_bdii(sandbox):
    require_programs("slapd", "ldapadd", "ldapsearch")
    program, folder = shutil.which("ldapsearch", path=SYSTEM_PATH), sandbox.folder / "ldap"
    folder.mkdir()
    for path in [program, *re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))]:
        shutil.copy(path, folder)
    (folder / "bin").mkdir()
    wrapper = folder / "bin/ldapsearch"
    wrapper.write_text(
        '#!/bin/sh\nexec /srv/ldap/ld-linux* --library-path /srv/ldap /srv/ldap/ldapsearch "$@"\n'
    )
    wrapper.chmod(0o755)
    return Directory(_Beside(sandbox))


PATH = f"{SYSTEM_PATH}:/srv/ldap/bin"
