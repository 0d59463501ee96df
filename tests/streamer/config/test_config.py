import pytest
import yaml

from streamer.config.file import load_config
from streamer.errors import EXPECTED, UserError
from streamer.kafka.clients import Kafka
from streamer.loop import Loop
from tests.support.project import SETTINGS


def test_overrides_units_and_relative_paths(project):
    overrides = [
        "model.name=fm",
        "model.layers=[8, 4]",
        "join.window=1h 30m",
        "features.a.b=multi",
        "feast.repo=f",
    ]
    config = load_config(project.path, overrides)
    assert (config.model.name, config.model.layers, config.join.window_ms) == ("fm", (8, 4), 5_400_000)
    assert config.kinds["a.b"] == "multi"
    assert (config.state, config.feast.repo) == (str(project.folder / "state"), project.folder / "f")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("join.windw=1m", "unknown key 'join.windw'; did you mean 'window'?"),
        ("train.batchsize=1", "did you mean 'batch_size'?"),
        ("feast.rep=x", "did you mean 'repo'?"),
        ("featurs.a=multi", "did you mean 'features'?"),
        ("join.window=20", "join.window: '20' is not a duration"),
        ("join.window=", "join.window is missing"),
        ("join=3", "join must hold `key: value` pairs"),
        ("train.batch_size=0", "batch_size must be above 0"),
        ("train.device=tpu", "train.device is 'tpu'"),
        ("train.device=cuda:99", "no such GPU"),
        ("features.price=float", "features.price is 'float'"),
        ("features.price=", "features.price needs a kind"),
        ("features.users:age=numeric", "feast.repo must be set"),
        ("model.name=deepmf", "did you mean 'deepfm'?"),
        ("model.dims=3", "did you mean 'dim'?"),
        ("model.use_fm=maybe", "model.use_fm is 'maybe'"),
        ("model.name=nowhere:Net", "cannot load the model 'nowhere:Net'"),
        ("rates=[usr_id]", "did you mean 'user_id'?"),
        ("state=${FRESHRANK_UNSET}", "FRESHRANK_UNSET is not set"),
        ("model.name", "--set takes key=value"),
        ("kafka.bootstrap_server=x", "did you mean 'bootstrap_servers'?"),
        ("kafka.auto_offset_reset=latest", "cannot be changed"),
    ],
)
def test_a_wrong_setting_is_named(project, override, message):
    with pytest.raises(EXPECTED) as error:
        config = load_config(project.path, ["kafka.bootstrap_servers=unused", override])
        Kafka(config), Loop(config)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user: a\nuser: b", "line 2: 'user' is given twice"),
        ("join:\n\twindow: 1m", "indent with spaces"),
        ("", "is not a config"),
        ("a: " + "[" * 5000, "nested too deeply"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "over 100000 values",
        ),
    ],
    ids=["twice", "tab", "empty", "deep", "aliases"],
)
def test_a_broken_file_is_refused_with_its_cause(project, text, message):
    project.path.write_text(text)
    with pytest.raises(UserError, match=message):
        load_config(project.path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_windows_saves_it_reads_the_same(project, encoding):
    clean = project.config
    project.path.write_bytes(yaml.safe_dump(SETTINGS).replace("\n", "\r\n").encode(encoding))
    assert project.config == clean


def test_names_and_secrets_stay_text(project, monkeypatch):
    monkeypatch.setenv("PASSWORD", "0123: [x")
    config = load_config(project.path, ["features={no: multi, 007: numeric}", "kafka.sasl_plain_password=${PASSWORD}"])
    assert config.features == {"no": "multi", "007": "numeric"}
    assert config.kafka["sasl_plain_password"].get_secret_value() == "0123: [x"


def test_set_reaches_into_where_and_into_the_stores_options(project):
    config = load_config(project.path, ["clicks.where.event.kind=tap", "state_options.client_kwargs.region_name=north"])
    assert config.clicks.where == {"event.kind": ("tap",)}
    assert config.state_options == {"client_kwargs": {"region_name": "north"}}


def test_a_no_break_space_is_named(project):
    project.path.write_text("user: user_id\nitem:\N{NO-BREAK SPACE}item_id\nstate: here\n", encoding="utf-8")
    with pytest.raises(UserError, match="no-break space"):
        load_config(project.path)
