"""Object stores, through fsspec. docs/stores.md is their manual."""

#: Of fsspec's protocols, those that show an object only when it is whole, and need no folders.
PROTOCOLS = ("s3", "s3a", "gs", "gcs", "az", "abfs", "oci", "oss")
