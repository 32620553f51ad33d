"""The pipeline that every call to a model takes: admission, attempts, failover, pings, metering and settlement."""
