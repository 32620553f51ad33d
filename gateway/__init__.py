"""An LLM API gateway: four wire formats, any vendor, prepaid credit."""
