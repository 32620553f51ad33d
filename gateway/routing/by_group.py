"""Routing a name within a key's group."""

from gateway.accounts.group_access import Access
from gateway.billing import limits
from gateway.protocol.errors import GatewayError
from gateway.routing.table import Route, RoutingTable


def route(routing: RoutingTable, groups: tuple[Access, ...], name: str, kind: str | None) -> tuple[Access, Route]:
    """The first of a key's groups that serves a name, and the route in it. With no kind, the name's own is taken."""
    found, refusal = None, None
    for group in groups:
        own = routing.within(group.providers)
        try:
            routed = own.route(name, kind or own.kind_of(name))
            limits.check_model(scopes_of(group), name, routed.name, routed.aliases)
        except GatewayError as error:
            refusal = refusal or error
            continue
        if len(groups) == 1 or any(target.upstream.active for target in routed.targets):
            return group, routed
        found = found or (group, routed)
    if found:
        return found
    assert refusal
    raise refusal


def scopes_of(group: Access) -> tuple[limits.Scope, ...]:
    """A group's list of models, which is judged as an account's or a key's is."""
    return () if group.models is None else (limits.Scope("group", 0, limits.Limits(models=group.models)),)
