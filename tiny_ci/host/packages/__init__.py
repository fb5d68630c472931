"""Package managers and other installers."""
