"""OpenSSH and Dropbear: host keys, authorized keys and server settings."""
