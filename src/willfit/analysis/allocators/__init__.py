"""Models of the frameworks' allocators."""
