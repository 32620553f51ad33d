import json

import pytest

from tests.support import Gateway


@pytest.fixture
def cli(tmp_path):
    """A gateway of the test's own, for commands alone."""
    return Gateway(tmp_path)


@pytest.fixture
def real_catalog(shared):
    return shared / "catalog" / "models-dev-api.json.gz"


def listed(price=1, **fields):
    """One model of a made-up catalog."""
    return {"limit": {"context": 200_000, "output": 32_000}, "cost": {"input": price, "output": 2 * price}, **fields}


def entry(api, models, npm="@ai-sdk/openai-compatible"):
    return {"name": "", "npm": npm, "api": api, "models": models}


def load_catalog(gateway, **entries):
    path = gateway.folder / "api.json"
    path.write_text(json.dumps(entries))
    return gateway.json("catalog", "refresh", "--from", path)


def add(gateway, name, url, *models, options=()):
    """A provider and its models."""
    gateway.run("provider", "add", name, "--key", "key-0123456789", *(["--base-url", url] if url else []), *options)
    for model in models:
        gateway.run("model", "add", model, "--provider", name)


def refusal(gateway, *args):
    result = gateway.invoke(*args)
    assert result.exit_code == 1, result.output
    return result.stderr


def picked(record, *names):
    return tuple(record[name] for name in names)
