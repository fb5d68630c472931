"""Code that several modules share. Nothing here imports a module."""
