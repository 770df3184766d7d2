"""The files of a release. Nothing here reads confidential data."""
