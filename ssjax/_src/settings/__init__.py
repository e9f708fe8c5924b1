"""A config's fields, their checks, and the users' files that they name."""
