"""Translation's functions and classes, with the keywords that they were released with."""

from gateway.compat.keywords import with_old_keywords
from gateway.protocol.destination import Destination
from gateway.protocol.fit import fit_request
from gateway.protocol.translate import PreparedRequest

destination = with_old_keywords(Destination, forget="drop_reasoning")
fit = with_old_keywords(fit_request, relay="passthrough")
prepared = with_old_keywords(PreparedRequest, relay="passthrough")
