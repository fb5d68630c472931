"""Files: reading without following a stranger's link, and writing only what differs."""
