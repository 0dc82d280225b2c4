"""One module per file format, from text to the model and back."""
