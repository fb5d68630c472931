"""tiny-ci: cloud-init's job for small Linux images."""

__version__ = "1.1.0"
