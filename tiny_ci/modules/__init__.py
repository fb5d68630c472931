"""A file for each row of the table.

A module has two functions:

- `parse(config, problems)` is pure. It returns plain settings, or None if there is nothing to do.
- `run(settings, context)` states the result.

It may add two more:

- `waits(settings, context)` says whether these settings need what its row `needs`.
- `merge(given, stored)` gives the layer that it sees of a file that `apply` is given. Without
  it, the module sees none of the stored values of its own keys.
"""
