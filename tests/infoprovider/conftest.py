import pytest

from slotwise.cli import glue
from tests.conftest import Outcome


@pytest.fixture
def provide(capsys):
    """Runs glite-info-dynamic-condor in this process."""

    def call(*arguments):
        with pytest.raises(SystemExit) as exit:
            glue.run([str(argument) for argument in arguments])
        return Outcome(exit.value.code, *capsys.readouterr())

    return call
