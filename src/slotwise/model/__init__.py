"""Plain data: resources, nodes, jobs, reservations and policy."""
