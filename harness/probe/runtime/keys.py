"""Tells live objects apart as `id` does, but raises no audit event, which would call Python."""

key_of = object.__hash__
