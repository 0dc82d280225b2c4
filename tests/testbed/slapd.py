"""A real OpenLDAP server with the GLUE schemas, in a sandbox."""

from contextlib import contextmanager
from pathlib import Path

from tests.testbed.components import require, require_programs
from tests.testbed.sandbox import Sandbox, wait_for

SCHEMAS = ("core", "Glue-CORE", "Glue-MDS", "Glue-CE", "GLUE20")
SUFFIXES = ("o=grid", "o=glue")
URL = "ldap://127.0.0.1:2170"


@contextmanager
def slapd(folder):
    require_programs("slapd", "ldapadd")
    require(Path("/etc/ldap/schema/GLUE20.schema").exists(), "the GLUE schemas")
    with Sandbox(folder) as sandbox:
        yield Directory(sandbox)


class Directory:
    def __init__(self, sandbox):
        self._sandbox = sandbox
        lines = [f"include /etc/ldap/schema/{name}.schema" for name in SCHEMAS]
        lines += ["modulepath /usr/lib/ldap", "moduleload back_mdb"]
        for suffix in SUFFIXES:
            (sandbox.folder / suffix).mkdir()
            lines += ["database mdb", f"suffix {suffix}", f"rootdn {suffix}", "rootpw test", "dbnosync"]
            lines += [f"directory /srv/{suffix}"]
        (sandbox.folder / "slapd.conf").write_text("\n".join([*lines, ""]))
        sandbox.run("slapd", "-f", "/srv/slapd.conf", "-h", URL)
        wait_for(lambda: sandbox.run("ldapwhoami", "-x", "-H", URL, check=False).returncode == 0, "slapd")

    def add(self, suffix, ldif):
        """Fails if the server refuses any entry."""
        self._sandbox.run("ldapadd", "-x", "-H", URL, "-D", suffix, "-w", "test", input=ldif)

    def search(self, base, condition="(objectClass=*)"):
        return self._sandbox.run("ldapsearch", "-xLLL", "-H", URL, "-b", base, condition).stdout
