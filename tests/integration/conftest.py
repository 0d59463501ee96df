import sys
from contextlib import closing

import pytest

from tests.support.broker import JavaBroker, has_java_17, open_broker, started
from tests.support.deployment import Deployment
from tests.support.project import Project, outcome, shop_logs
from tests.support.services import require


@pytest.fixture(scope="session")
def broker(pytestconfig):
    with open_broker() as broker:
        with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
            print(f"\nKafka: {broker.kind}", file=sys.stderr)  # a worker of xdist has no stdout
        yield broker


@pytest.fixture
def real_broker(broker):
    if not broker.is_real:
        pytest.skip("the embedded broker cannot do this")
    return broker


@pytest.fixture(scope="session")
def secure_broker(broker):
    """One that also has a port with TLS and SASL."""
    if broker.secure_settings:
        yield broker
        return
    require(has_java_17(), "a broker with SASL needs Java 17 and Maven")
    with started(JavaBroker()) as own:
        yield own


@pytest.fixture
def deployment(tmp_path, broker):
    with closing(Deployment(tmp_path, broker)) as deployment:
        yield deployment


@pytest.fixture(scope="session")
def logs():
    return shop_logs(minutes=20, per_minute=300)


@pytest.fixture(scope="session")
def unbroken(logs, tmp_path_factory):
    """The counts and digest that every run over `logs` must end with."""
    return outcome(Project(tmp_path_factory.mktemp("unbroken")).backtest(*logs))
