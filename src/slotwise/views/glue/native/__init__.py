"""The loops over slots and jobs, which are compiled."""
