"""Undoing what instances made: `clean`, and the factory reset, which a boot may do too."""
