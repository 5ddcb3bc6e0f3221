"""The fitted state: how it is built, stored, migrated and read."""
