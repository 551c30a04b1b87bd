"""S3, and the stores that are compatible with it, as files and folders."""
