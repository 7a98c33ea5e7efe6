"""The part of HTTP that no framework changes. docs/http.md defines it.

A request goes from its framework's folder to one of three runners. `middleware` is for a whole
application, `in_transaction` for `@idempotent`, and `leased` for `@idempotent(lease=...)`. What
they share is in `runner`. An `incoming` request has a stored form in `request`, and a
`kept_request` is what a leased route saves of it. The other files read parts of a request, or
describe a response.
"""
