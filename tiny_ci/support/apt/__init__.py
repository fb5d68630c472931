"""apt's mirrors, keys and sources."""
