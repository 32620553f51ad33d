"""What requests used: the request log, running totals, reports and metrics."""
