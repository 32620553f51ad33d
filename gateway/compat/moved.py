"""Every name that a release offered and that has since moved, with where it is now.

    "old.module": "new.module"                 all of the module's names, except those that have a row of their own
    "old.module:name": "new.module:name"       one function, class or constant
    "module:Class.old": "new"                  an attribute or method of the class, as it is named now

A function whose arguments changed leads to an adapter in this package, which takes the old ones.
"""

from gateway.compat import pending_accounts, pending_routing

MOVED = {
    # Modules
    "gateway.alerts.rounds": "gateway.alerts.dispatcher",
    "gateway.api.admin.books": "gateway.api.admin.billing",
    "gateway.api.pay": "gateway.api.payment_callbacks",
    "gateway.api.reading": "gateway.api.request_parsing",
    "gateway.api.watching": "gateway.api.health",
    "gateway.billing.prices": "gateway.billing.pricing.prices",
    "gateway.billing.rates": "gateway.billing.rate_limits",
    "gateway.billing.reports": "gateway.usage.reports",
    "gateway.billing.request_log": "gateway.usage.request_log",
    "gateway.billing.rollups": "gateway.usage.rollups",
    "gateway.billing.sheets": "gateway.billing.pricing.price_config",
    "gateway.billing.typed": "gateway.base.parsing",
    "gateway.cli.books": "gateway.cli.billing",
    "gateway.cli.mappings": "gateway.cli.models",
    "gateway.client_settings": "gateway.clients.client_settings",
    "gateway.console.admin.trail": "gateway.console.admin.audit_log",
    "gateway.console.words": "gateway.console.labels",
    "gateway.first_start": "gateway.services.first_start",
    "gateway.inputs": "gateway.base.inputs",
    "gateway.logs": "gateway.base.logs",
    "gateway.monitoring": "gateway.usage.monitoring",
    "gateway.operations.reach": "gateway.operations.network_checks",
    "gateway.outbound": "gateway.base.outbound",
    "gateway.protocol.marks": "gateway.protocol.cache_control",
    "gateway.protocol.seals": "gateway.protocol.reasoning_state",
    "gateway.protocol.stored": "gateway.protocol.stored_objects",
    "gateway.relay.transport": "gateway.upstreams.transport",
    "gateway.routing.catalog": "gateway.routing.catalog.models_dev",
    "gateway.routing.endpoints": "gateway.upstreams.urls",
    "gateway.routing.matching": "gateway.routing.catalog.matching",
    "gateway.routing.pool": "gateway.routing.key_pool",
    "gateway.routing.refresh": "gateway.routing.catalog.refresh",
    "gateway.tasks": "gateway.base.tasks",
    # Errors and the store
    "gateway.inputs:NotFoundError": "gateway.base.errors:NotFoundError",
    "gateway.store.connections:TROUBLE": "gateway.store.connections:DB_ERRORS",
    "gateway.store:TROUBLE": "gateway.store:DB_ERRORS",
    # Translation
    "gateway.protocol.codec:Destination": "gateway.compat.protocol:destination",
    "gateway.protocol.codec:Writer.relay": "pass_event",
    "gateway.protocol.codec:Writer.relay_whole": "pass_whole",
    "gateway.protocol.destination:Destination.forget": "drop_reasoning",
    "gateway.protocol.fit:fit": "gateway.compat.protocol:fit",
    "gateway.protocol.seals:seals_in": "gateway.protocol.reasoning_state:states_in",
    "gateway.protocol.translate:Prepared": "gateway.compat.protocol:prepared",
    "gateway.protocol.translate:PreparedRequest.relay": "passthrough",
    "gateway.protocol.translate:is_relay": "gateway.protocol.translate:is_passthrough",
    "gateway.protocol.types:Seal": "gateway.protocol.types:ReasoningState",
    # Holds, prices and key pools
    "gateway.billing.holds:Need": "gateway.billing.holds:HoldRequest",
    "gateway.billing.holds:tend": "gateway.billing.holds:renew_and_expire",
    "gateway.billing.prices:dearest": "gateway.billing.pricing.prices:max_prices",
    "gateway.routing.pool:set_aside": "gateway.routing.key_pool:start_cooldown",
    **pending_accounts.MOVED,
    **pending_routing.MOVED,
}
