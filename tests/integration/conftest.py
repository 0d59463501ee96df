from contextlib import closing

import pytest

from tests.support.broker import open_broker
from tests.support.deployment import Deployment
from tests.support.project import Project, outcome, shop_logs


@pytest.fixture(scope="session")
def broker(pytestconfig):
    with open_broker() as broker:
        with pytestconfig.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
            print(f"\nKafka: {broker.kind}")
        yield broker


@pytest.fixture
def real_broker(broker):
    if not broker.is_real:
        pytest.skip("the embedded broker cannot do this")
    return broker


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
