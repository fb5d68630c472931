"""Bounds on input, so that no file can exhaust a small machine."""

BYTES = 16 << 20
SIZE = f"{BYTES >> 20} MiB"  # for messages
DEPTH = 100
NODES = 1_000_000
PARTS = 1000
INCLUDE_DEPTH = 10
BOOTS_TO_TRY = 3
