"""Follows the files of an instance that may be serving."""
