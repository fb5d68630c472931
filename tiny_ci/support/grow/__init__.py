"""Growing partitions and filesystems."""
