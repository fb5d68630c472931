from tiny_ci import table
from tiny_ci.engine import runner
from tiny_ci.record import Record

AMAZON = """
write_metadata:
  - path: /etc/dnf/vars/awsregion
    data: [{identity: region}, default]
  - path: /etc/dnf/vars/awsdomain
    permissions: '0640'
    data: [{metadata: empty}, {metadata: services}, {metadata: services/domain}, amazonaws.com]
"""


def test_the_first_candidate_with_a_value_wins(image):
    result = image.boot(AMAZON, meta_data="empty: ''\nservices: {domain: example.test}\n")

    assert result.problems == []
    assert image.read("/etc/dnf/vars/awsregion") == "default"
    assert image.read("/etc/dnf/vars/awsdomain") == "example.test"
    assert image.mode("/etc/dnf/vars/awsdomain") == 0o640
    assert image.apply(AMAZON).changes == []


def test_identity_comes_from_the_ec2_document(image):
    image.configure(AMAZON)
    record = Record("Ec2", "i-1")
    record.extra = {"dynamic": {"instance-identity": {"document": {"region": "eu-west-1"}}}}

    image.path("/run/cloud-init").mkdir(parents=True, exist_ok=True)
    runner.execute(runner.prepare(image.run(record), table.BY_NAME["write_metadata"], table.ALWAYS))

    assert image.read("/etc/dnf/vars/awsregion") == "eu-west-1"


def test_no_value_is_a_warning_and_writes_nothing(image):
    result = image.boot("write_metadata: [{path: /srv/a, data: [{metadata: a.b, separator: .}]}]")

    assert ["no value for /srv/a" in warning for warning in result.warnings] == [True]
    assert image.read("/srv/a") is None
