"""Access to the API server. Objects are plain dictionaries: the client's models cost 35 MiB."""
