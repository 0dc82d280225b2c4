"""Pilots: batch jobs that bring their machine to the queue, and the factory that keeps enough of them."""
