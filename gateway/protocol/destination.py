"""The upstream that a request is being prepared for."""

from collections.abc import Mapping

from msgspec import Struct

from gateway.protocol.profiles import Profile


class Destination(Struct, frozen=True, kw_only=True):
    """The upstream and model of one attempt, with the gateway's restrictions on the request."""

    format: str
    model: str
    issuer: str  # identifies this upstream in the reasoning state that it issues
    profile: Profile
    credit_limit: int | None = None  # an output limit below the one asked for, because credit is short
    may_search: bool = True  # False when web searches have no price and so must not run
    always_search: bool = False  # offer web search even if the client did not
    ask_usage: bool | None = True  # whether to ask a Chat stream for usage; None leaves `stream_options` as sent
    drop_reasoning: bool = False  # the upstream refused the reasoning state, so send none
    refused_hints: frozenset[str] = frozenset()  # by their names in hints.py
    priced: frozenset[str] | None = None  # the units that have a price here; None lets the request order anything
    prices: Mapping[str, int] = {}  # by unit, for a call whose unit depends on which ones have a price
    other_models: bool = True  # False when the caller's models are limited, so that no tool may run another

    @property
    def shown_model(self) -> str:
        """The model's name for a customer. An ARN or a Vertex path would give away the operator's account."""
        return self.model.rpartition("/")[2] if self.model.startswith(("arn:", "projects/")) else self.model
