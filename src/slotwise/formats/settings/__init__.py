"""The tables of slotwise.toml, a module for each, and the decoding that they share."""
