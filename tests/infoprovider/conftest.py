import pytest

from slotwise.cli import provider
from tests.conftest import Outcome


@pytest.fixture
def provide(capsys):
    """Runs glite-info-dynamic-condor in this process."""

    def call(*arguments):
        with pytest.raises(SystemExit) as exit:
            provider.run([str(argument) for argument in arguments])
        return Outcome(exit.value.code, *capsys.readouterr())

    return call
