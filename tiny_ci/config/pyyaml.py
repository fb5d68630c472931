"""PyYAML, imported in half the time."""

from tiny_ci import frugal

__all__ = ["yaml"]

# The slowest pattern is for a reader that libyaml stands in for.
with frugal.late_patterns(), frugal.late_module("base64"):
    import yaml
