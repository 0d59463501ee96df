"""`freshrank replay`: the daemon's loop over logs, and the comparison of several runs."""
