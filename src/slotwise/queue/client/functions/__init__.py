"""Python functions as jobs: their files, their futures, and the results of a `map`."""
