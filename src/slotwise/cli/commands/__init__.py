"""One module per command. None imports the API until it runs."""
