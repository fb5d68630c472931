"""Files: reading without following an untrusted link, and writing only what differs."""
