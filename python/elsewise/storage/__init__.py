"""Saved models. docs/saving.md describes the format and how to change it."""
