import logging
import os
from pathlib import Path

import pytest

from tests.support.project import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def kuairand_dir():
    if not Path(os.environ.get("KUAIRAND_DIR", "/nonexistent")).is_dir():
        pytest.skip("KUAIRAND_DIR does not name the KuaiRand files")
    return Path(os.environ["KUAIRAND_DIR"])


@pytest.fixture(autouse=True)
def logs_reach_caplog():
    """The command line gives the logger a handler of its own."""
    logger = logging.getLogger("freshrank")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.INFO)
