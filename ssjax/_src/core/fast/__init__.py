"""Faster routes to the core's results. Each is tested against the plain scan."""
