"""The four stages of a boot."""
