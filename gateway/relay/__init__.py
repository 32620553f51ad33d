"""One request's life: admission, upstream attempts, pings and settlement."""
