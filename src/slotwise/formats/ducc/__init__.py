"""Classes and nodepools: DUCC's files, and the resolver that they share with slotwise.toml.

Either form becomes a `Draft`. `resolver` checks it and applies inheritance; `binding` gives its pools nodes.
"""
