"""What is free on each node from now on, and the advance reservations that are laid on it."""
