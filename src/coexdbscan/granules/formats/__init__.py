"""One module for each format, whose library loads on first use."""
