"""The part of HTTP that no framework changes. docs/http.md defines it.

A request goes from its framework's folder to one of three runners. `middleware` is for a whole
application, `in_transaction` for `@idempotent`, and `leased` for `@idempotent(lease=...)`. What
they share is in `runner`. The other files read a request or describe a response.
"""
