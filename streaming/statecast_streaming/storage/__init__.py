"""Stored formats: reading, writing and migrating the files that users keep."""
