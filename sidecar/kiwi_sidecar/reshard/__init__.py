"""Moves a store to another topology in persisted steps, while its engine serves."""
