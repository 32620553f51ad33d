"""How a call reaches a host: its URL, credentials, HTTP connection and the framing of the reply.

A new way to reach hosts is a module with an `Adapter`, and its line here. A preset names the adapter that it needs.
"""

from gateway.upstreams.adapter import Adapter
from gateway.upstreams.direct import Direct

ADAPTERS: dict[str, Adapter] = {"direct": Direct()}
