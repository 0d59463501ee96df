import json
import logging
import pickle

import pytest

from ops.cli import main
from streamer import secret
from streamer.alarms import Alarms
from streamer.config.file import load_config
from streamer.errors import UserError
from streamer.logs import FORMAT_VARIABLE, log, log_to_stderr
from streamer.state.store import Store


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    monkeypatch.setenv("LOGIN", "open sesame")
    monkeypatch.setenv(FORMAT_VARIABLE, "text")
    monkeypatch.setattr(secret, "_known", set())


@pytest.mark.parametrize("key", ["serve.token", "join.window", "train.seed", "model.name", "features.price", "kafka"])
def test_a_wrong_setting_is_not_shown_if_it_came_from_the_environment(project, key):
    with pytest.raises(UserError) as error:
        load_config(project.path, [f"{key}=${{LOGIN}}"])
    assert "sesame" not in str(error.value)
    assert key.split(".")[0] in str(error.value)


@pytest.mark.parametrize("key", ["kafka.sasl_plain_password", "kafka.ssl_password", "state_options.account_key"])
def test_a_secret_is_hidden_in_the_config_and_in_any_process_that_gets_it(project, monkeypatch, capsys, key):
    config = load_config(project.path, [f"{key}=${{LOGIN}}"])
    assert "sesame" not in repr(config) + config.model_dump_json()
    monkeypatch.setattr(secret, "_known", set())
    assert pickle.loads(pickle.dumps(config)) == config
    monkeypatch.setattr(logging.root, "handlers", [])
    log_to_stderr()
    log.warning("refused: open sesame")
    logging.getLogger("a.library").warning("refused: open sesame")
    assert [line.split("WARNING ")[1] for line in capsys.readouterr().err.splitlines()] == ["refused: ***"] * 2


@pytest.mark.parametrize("key", ["state", "model.start_from"])
def test_a_password_in_a_url_is_not_in_the_configs_text(project, key):
    config = load_config(project.path, [f"{key}=sftp://ada:sesame@files.example/state?token=sesame"])
    assert "sesame" not in repr(config) + config.model_dump_json()
    assert "ada:sesame@" in f"{config.state}{config.model.start_from}"


def test_errors_of_other_libraries_lose_their_secrets(project, monkeypatch):
    def fail(config):
        Store("memory://me:in-the-url@bucket")
        raise RuntimeError("cannot log in with in-the-url or feasts-own")

    monkeypatch.setenv("REDIS_PASSWORD", "feasts-own")
    monkeypatch.setattr("ops.versions.list_versions", fail)
    with pytest.raises(SystemExit, match=r"RuntimeError: cannot log in with \*\*\* or \*\*\*"):
        main(["versions", str(project.path)])


def test_store_options_get_their_types_and_secrets_stay_text(project, monkeypatch):
    given = {}
    monkeypatch.setattr("fsspec.url_to_fs", lambda url, **options: given.update(options) or (None, url))
    options = "state_options={use_ssl: false, secret: 123, config_kwargs: {read_timeout: 5, region: eu-1}}"
    Store.of(load_config(project.path, [options]))
    assert given.items() >= {"use_ssl": False, "secret": "123"}.items()
    assert given["config_kwargs"] == {"read_timeout": 5, "region": "eu-1"}


def test_text_from_events_cannot_forge_a_line_or_steer_the_terminal(capsys):
    log_to_stderr()
    Alarms().update("gate_shut", "a\n2027 INFO b\x1b[2J\u2028é")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(r"alarm gate_shut: a 2027 INFO b\x1b[2J é")


def test_json_logs_carry_alarms_and_the_last_error(project, capsys):
    with pytest.raises(SystemExit) as stop:
        main(["rollback", str(project.path), "7", "--log-format", "json"])
    alarms = Alarms()
    for message in ('a "b"\nc', "again", None, None):
        alarms.update("gate_shut", message)
    error, began, ended = map(json.loads, capsys.readouterr().err.splitlines())
    assert (stop.value.code, error["level"]) == (1, "error")
    assert "no version 7" in error["message"]
    assert (began["alarm"], began["active"], ended["active"]) == ("gate_shut", True, False)
    assert began["message"].endswith('a "b"\nc')
