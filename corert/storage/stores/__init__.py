"""The places where files lie: a disk, S3 and Google Cloud Storage."""
