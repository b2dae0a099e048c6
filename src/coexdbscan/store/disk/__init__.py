"""What writing a result needs on a file system alone: the lock, and the work folder."""
