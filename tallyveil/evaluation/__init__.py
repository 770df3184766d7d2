"""Compare releases with the confidential input. All that this package computes is confidential."""
