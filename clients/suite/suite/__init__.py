"""The scenarios that every client library passes, and their benchmark."""
