"""tiny-ci: cloud-init's job for small Linux images."""

__version__ = "2.0.0"
CLOUD_INIT_VERSION = "25.1.4"  # the release whose behaviour is matched
