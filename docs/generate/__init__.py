"""Writes docs/reference/ from the code. `make docs` runs it, and a test fails if a page is stale.

`pages` says what each page has, and `source` reads the docstrings, which are Markdown:

- A key or a field is described by the docstring that follows it.
- A module's docstring goes into a page from its first heading on.
- What follows `\\f` in a command's docstring is in the reference, and not in `--help`.
- A list in the docstring of `to_dict` describes the JSON keys that are not just attributes.
- `{NAME}` stands for a constant of the module, and `{package.module.NAME}` for another's.
  `source.STYLES` has the styles that may follow, as in `{LARGEST_FILE:bytes}`.
"""
