"""Real schedulers and servers for the tests, each on loopback in namespaces of its own."""
