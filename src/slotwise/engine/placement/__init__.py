"""Where and when a job fits: its requests, the one fit test, and the choice of nodes."""
