"""What the operator and the sidecar both know of backups: location, credentials and retention.

Nothing here reaches S3. `kiwi_sidecar.backup` does the work, and returns a `summary`.
"""
