"""The services of clients/suite/middleware.md, and the test that runs that suite on them."""
