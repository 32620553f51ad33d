"""From a model name to the targets that may serve it."""
