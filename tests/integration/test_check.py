"""`freshrank check` on events that are wrong in ways that the daemon would only show later."""

from contextlib import closing

import pyarrow.compute as pc
import pytest
from kafka import KafkaAdminClient
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType

from ops.check import check
from tests.support.broker import SASL_PASSWORD, SASL_USER, free_port
from tests.support.deployment import Deployment, minutes, wait_until
from tests.support.project import MINUTE


def findings(project):
    return {finding.subject: f"{finding.verdict} {finding.text}" for finding in check(project.config)}


@pytest.mark.parametrize(
    ("field", "spoil", "message"),
    [
        ("impression_id", pc.utf8_upper, "has the key of one of these impressions"),
        ("ts", lambda times: pc.add(times, 60 * MINUTE), "0% are within join.window"),
    ],
    ids=["key", "time zone"],
)
def test_clicks_that_cannot_join_are_found(deployment, real_broker, logs, field, spoil, message):
    assert findings(deployment)["clicks"].startswith("warning there are none yet")
    impressions, clicks = minutes(logs, 0, 1)
    deployment.send(impressions, clicks.set_column(clicks.column_names.index(field), field, spoil(clicks[field])))
    deployment.send([b"{oops"])
    found = findings(deployment)
    assert found["join"].startswith("FAILED")
    assert message in found["join"]
    assert "1 more are rejected, as in: the message is not valid JSON" in found["impressions"]
    assert "-rejects will be created" in found["topics"]


def test_the_other_parts_are_tried_without_a_broker(project):
    project.change(kafka={"bootstrap_servers": f"127.0.0.1:{free_port()}", "bootstrap_timeout_ms": 200})
    project.change(serve={"port": 0}, monitor={"port": 0})
    found = findings(project)
    assert found.pop("broker").startswith("FAILED cannot connect")
    assert {text.split()[0] for text in found.values()} == {"ok"}
    assert not [path for path in (project.folder / "state").rglob("*") if path.is_file()]


def test_a_topic_that_may_be_read_but_not_written_is_found(secure_broker, tmp_path):
    with closing(Deployment(tmp_path, secure_broker)) as deployment:
        deployment.kafka.create_topic(topic := deployment.topics["publish"])
        deployment.change(kafka={**secure_broker.secure_settings, "sasl_plain_password": SASL_PASSWORD})
        assert f"{topic} can be written" in findings(deployment)["topics"]
        pattern = ResourcePattern(ResourceType.TOPIC, topic)
        with closing(KafkaAdminClient(bootstrap_servers=secure_broker.address)) as admin:
            admin.create_acls([ACL(f"User:{SASL_USER}", "*", ACLOperation.READ, ACLPermissionType.ALLOW, pattern)])
        wait_until(lambda: f"does not allow writing to the topic '{topic}'" in findings(deployment)["topics"])
