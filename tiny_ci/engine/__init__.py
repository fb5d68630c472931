"""From a config to jobs, and running them. Nothing here names a module."""
