"""One writer for each result: a lock on a file, or a lease in a bucket."""
