"""SQLAlchemy's engines and sessions. Nothing here imports a driver."""
