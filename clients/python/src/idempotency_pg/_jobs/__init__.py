"""Guards for work that is not an HTTP request."""
