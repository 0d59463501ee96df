"""What each kind of store promises."""

import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from streamer.errors import UserError
from streamer.secret import without_credentials
from streamer.state.store import Store
from tests.support import services
from tests.support.broker import free_port


@pytest.fixture(scope="module")
def s3_options(tmp_path_factory):
    with services.seaweedfs(tmp_path_factory.mktemp("s3")) as endpoint:
        yield {"endpoint_url": endpoint, "key": services.S3_KEY, "secret": services.S3_SECRET}


@pytest.fixture(params=["folder", "memory", "s3"])
def store(request, tmp_path):
    if request.param == "s3":
        return Store(f"s3://models/{uuid.uuid4().hex}", request.getfixturevalue("s3_options"))
    return Store(f"memory://{uuid.uuid4().hex}" if request.param == "memory" else str(tmp_path))


@pytest.fixture
def restless_threads():
    """Switching often makes a rare race a likely one."""
    usual_s = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(usual_s)


def test_a_reader_never_meets_half_a_file(store, restless_threads):
    values, seen = ["short", "long" * 500], set()
    store.write_json("pin.json", values[0])
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(lambda: [store.write_json("pin.json", value) for value in values * 30])
        while not writer.done():
            seen.add(store.read_json("pin.json"))
        writer.result()
    assert seen <= set(values)
    assert store.read_json("pin.json") == values[-1]


def test_readers_of_one_file_each_get_all_of_it(store, restless_threads):
    content = bytes(range(256)) * 1000
    with store.writing("weights") as path:
        path.write_bytes(content)

    def is_whole(_):
        with store.reading("weights") as path:
            return path.read_bytes() == content

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_whole, range(40)))


@pytest.mark.parametrize("store", ["memory"], indirect=True)  # on S3, that is the service's work
def test_of_many_that_create_a_file_one_does(store, restless_threads):
    together = threading.Barrier(8)

    def creates(name):
        together.wait()
        with suppress(FileExistsError):
            store.create_exclusively(name, b"null")
            return True
        return False

    with ThreadPoolExecutor(together.parties) as pool:
        winners = [sum(pool.map(creates, [f"owner/{number}"] * together.parties)) for number in range(20)]
    assert winners == [1] * 20


@pytest.mark.parametrize("protocol", ["ftp", "sftp", "hdfs", "http", "simplecache::ftp"])
def test_a_store_that_could_show_half_a_file_is_refused(protocol):
    with pytest.raises(UserError, match=f"{protocol}:// is not known to write a file whole .* use a folder"):
        Store(f"{protocol}://127.0.0.1:{free_port()}/state")


def test_a_password_in_the_url_is_not_shown():
    assert Store("memory://me:secret@bucket/state?token=secret").url == "memory://bucket/state"


def test_an_azure_container_is_not_taken_for_a_user():
    url = "abfss://models@account.dfs.core.windows.net/state"
    assert without_credentials(f"{url}?sig=secret") == url
