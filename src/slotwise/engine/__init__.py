"""The engine, which decides what runs where. It has no I/O, clock or randomness.

Other packages use these modules, and none of the others:

- `engine`, whose `Engine` takes events and gives decisions, and `jobs`, whose values it takes and gives;
- `snapshot`, which makes a snapshot of an engine;
- `outlook`, which builds an engine from a snapshot for advice.
"""
