"""Stoker inside other frameworks."""
