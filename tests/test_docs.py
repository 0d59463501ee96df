import pkgutil
import re
from dataclasses import fields, is_dataclass
from typing import get_args

import pytest
import yaml
from pydantic import BaseModel

from models.networks import NETWORKS
from streamer.config.file import build_config
from streamer.config.settings import Config
from streamer.kafka.clients import Kafka
from tests.support.manual import PAGES, ROOT, blocks
from tests.support.project import SETTINGS, shop_logs


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")], ids=lambda page: page.name)
def test_the_configs_are_valid(page, monkeypatch):
    for text in blocks(page, "yaml"):
        for variable in re.findall(r"\$\{(\w+)", text):
            monkeypatch.setenv(variable, "from-the-environment")
        settings = yaml.safe_load(text)
        config = build_config(SETTINGS | settings, ROOT, training=False)
        assert settings.keys() <= config.model_fields_set
        assert not config.kafka or Kafka(config).address == settings["kafka"]["bootstrap_servers"]


def test_the_code_that_the_pages_name_exists():
    manual = "".join(page.read_text() for page in PAGES)
    for name in re.findall(r"`((?:featurestore|models|ops|streamer)\.[\w.]+)`", manual):
        assert pkgutil.resolve_name(name)
    paths = re.findall(r"`((?:featurestore|models|ops|streamer|tests|docker)/[\w./-]*)`", manual)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_every_setting_and_model_is_described():
    settings = []
    for own_name, field in Config.model_fields.items():
        name = field.alias or own_name
        section = next(iter(get_args(field.annotation)), field.annotation)
        if is_dataclass(section):
            settings += [f"{name}.{inner.name}" for inner in fields(section)]
        elif isinstance(section, type) and issubclass(section, BaseModel):
            settings += [f"{name}.{inner.alias or key}" for key, inner in section.model_fields.items()]
        else:
            settings.append(name)
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in settings if f"`{name}`" not in manual] == []
    assert [name for name in NETWORKS if f"`{name}`" not in (ROOT / "docs/models.md").read_text()] == []


def test_the_models_page_has_code_that_runs(project):
    network, in_river = blocks("docs/models.md", "python")
    (project.folder / "towers.py").write_text(network)
    project.change(model={"name": "towers:Dot", "gain": 0.5})
    assert project.backtest(*shop_logs())["served"]["auc"] > 0.55
    exec(in_river, names := {})
    assert names["score"].get() > 0.85


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
