"""Block devices, fstab and swap."""
