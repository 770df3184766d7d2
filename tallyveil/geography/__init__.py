"""Public geography: the list of areas, the spine, the invariants and the partitions."""
