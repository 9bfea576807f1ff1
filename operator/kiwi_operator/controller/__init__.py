"""Decides when each store gets a pass of `reconcile`.

kopf watches the stores and serves liveness. The cache and the queue are ours. `feed` updates the
cache before it wakes `queue`, which never runs two passes of one store at once, and runs none
unless `runtime` holds the Lease.
"""
