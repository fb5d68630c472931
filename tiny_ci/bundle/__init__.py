"""The installed form: the package as one file of byte-code."""
