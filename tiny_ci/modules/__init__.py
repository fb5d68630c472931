"""A file for each row of the table, and a few that several rows share.

A module has two functions:

- `parse(config, problems)` is pure. It returns the settings, or None if there is nothing to do.
- `run(settings, context)` states the result.

It may add two more:

- `waits(settings, context)` says whether these settings need what its row `needs`.
- `begin(settings, context)` starts, earlier in a boot, a slow tool whose answer `run` will want.
  It changes nothing outside /run, and `run` must do as well without it.
"""
