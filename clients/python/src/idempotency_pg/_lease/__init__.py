"""Claiming a key, and holding its lease.

`base` has what every lease can do: renewal, `provider_key` and `spend`. There are two kinds on top
of it. `spender` is the middleware's, and `with_steps` is that of a job or a route, which the
application uses through the classes in `public`.
"""
