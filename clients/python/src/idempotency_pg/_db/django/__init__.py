"""Django's connections, on psycopg 3 or psycopg2."""
