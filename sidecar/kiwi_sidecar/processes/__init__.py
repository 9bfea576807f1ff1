"""Starts, watches and stops the processes that serve a store."""
