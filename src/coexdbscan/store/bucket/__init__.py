"""Writing a result in an object store, which has neither locks nor renaming."""
