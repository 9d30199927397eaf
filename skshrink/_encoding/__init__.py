"""The implementation of `TableEncoder`."""
