"""Builds the objects that make up a store, with no I/O. `reconcile.children` writes them.

`objects` builds each from the spec, with `names` and the template from `pod`.
"""
