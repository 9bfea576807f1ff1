"""Access to the API server. Objects are plain dictionaries: the client's models cost 35 MiB.

A pass uses `cluster`, which reads from the `cache`, and confirms that the spec is still current
before it writes through `api`.
"""
