import pytest

from tests.clouds import hosts
from tests.console.conftest import _world, world  # noqa: F401 (fixtures)


@pytest.fixture
def new_cloud():
    """Makes scripted clouds from their classes. The test fails if one of them is left with a refusal."""
    clouds = []

    def make(kind):
        clouds.append(kind())
        return clouds[-1]

    yield make
    for cloud in clouds:
        cloud.close()
    assert not [refusal for cloud in clouds for refusal in cloud.refusals]


@pytest.fixture
def azure(new_cloud):
    return new_cloud(hosts.Azure)


@pytest.fixture
def bedrock(new_cloud):
    return new_cloud(hosts.Bedrock)


@pytest.fixture
def vertex(new_cloud):
    return new_cloud(hosts.Vertex)
