"""The real Claude Code and Codex at work on each scripted cloud, which refuses the betas and fields that it lacks."""

import pytest

from tests.agents.programs import Agent
from tests.agents.test_agents import READERS, Errand, assert_all_served_and_charged
from tests.clouds.hosts import Azure, Bedrock, Mantle, Vertex, add_route

pytestmark = pytest.mark.heavy

HOSTED = {
    "azure-responses": (Azure, "gpt-5.5"),
    "azure-claude": (Azure, "claude-sonnet-5-5"),
    "bedrock-invoke": (Bedrock, "global.anthropic.claude-sonnet-5-5"),
    "bedrock-converse": (Bedrock, "us.amazon.nova-2-lite-v1:0"),
    "bedrock-mantle": (Mantle, "anthropic.claude-haiku-4-5"),
    "vertex-claude": (Vertex, "claude-sonnet-5-5"),
    "vertex-gemini": (Vertex, "gemini-3-flash"),
}


@pytest.mark.parametrize("hosted", HOSTED)
# Under a name that it knows, each agent sends its newest betas and fields.
@pytest.mark.parametrize(("name", "model"), [("claude-code", "claude-sonnet-5-5"), ("codex", "gpt-5.5")])
def test_an_agent_finishes_a_tool_loop_on_a_cloud(programs, empty_gateway, tmp_path, name, model, hosted):
    gateway, (kind, upstream) = empty_gateway, HOSTED[hosted]
    with kind() as cloud:
        route = add_route(gateway, cloud, upstream, "--context-window=200000", "--output-limit=32000", name=model)
        agent = Agent(programs, tmp_path, name, gateway.json("connect", name, "--model", model, "--key", route.key))
        errand = Errand(agent, READERS[name, "house-model"])
        cloud.always(errand)
        assert errand.answer in agent.run("What do the two files say?")
        assert (errand.steps, cloud.refusals) == (3, [])
        assert_all_served_and_charged(route, cloud)
