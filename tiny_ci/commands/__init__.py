"""The work of the commands that people run by hand."""
