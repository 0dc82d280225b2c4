"""A snapshot as GLUE, the schema in which grid sites publish their queues."""
