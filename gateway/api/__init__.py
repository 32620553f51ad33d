"""The HTTP routes for programs. Each parses, calls one function and renders."""
