"""The scheduling policies. Each orders the waiting jobs and makes passes over them."""
