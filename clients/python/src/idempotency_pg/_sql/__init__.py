"""The calls of the SQL functions, their errors, and installing them."""
