"""The five steps of a release, callable without Prefect."""
