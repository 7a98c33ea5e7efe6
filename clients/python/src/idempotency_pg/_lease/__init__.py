"""Claiming a key, and holding its lease.

`tenure` has what every lease can do: renewal, `provider_key` and `spend`. On top of it, `spender`
is the middleware's lease, and `holder` is the lease with steps of a job or a route. `lease` is the
object through which the application uses a holder.
"""
