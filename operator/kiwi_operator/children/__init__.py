"""Builds the objects that make up a store. No I/O."""
