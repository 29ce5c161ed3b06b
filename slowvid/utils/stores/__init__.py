"""Object storage, such as S3 and GCS, through fsspec. See docs/stores.md."""

#: The fsspec protocols in which an object appears only once it is complete, and needs no folder.
PROTOCOLS = ("s3", "s3a", "gs", "gcs", "az", "abfs", "oci", "oss")
