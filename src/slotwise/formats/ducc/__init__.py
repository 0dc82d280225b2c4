"""Classes and nodepools: DUCC's files, and the rules that they share with slotwise.toml.

`grammar` parses a file into stanzas, and `reader` makes a Draft of those and of the node files beside it.
`draft` resolves a Draft of either form, and gives its pools their nodes.
"""
