"""How a call reaches a host: its URL, credentials, HTTP connection and the framing of the reply.

A new way to reach hosts is a module with an `Adapter`, and its line here. A preset names the adapter that it needs.
"""

from gateway.upstreams.adapter import Adapter
from gateway.upstreams.azure import Azure
from gateway.upstreams.bedrock import Bedrock
from gateway.upstreams.direct import Direct
from gateway.upstreams.vertex import Vertex

ADAPTERS: dict[str, Adapter] = {
    "direct": Direct(),
    "azure": Azure(),
    "bedrock": Bedrock(),
    "bedrock-mantle": Bedrock(mantle=True),
    "vertex": Vertex(),
}
