"""Leases, for jobs and for routes that call an outside service."""
