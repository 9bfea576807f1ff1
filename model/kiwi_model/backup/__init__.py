"""What the operator, the control process and `backup` all say about backups. It needs no S3."""
