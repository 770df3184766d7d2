"""From noisy measurements to consistent whole counts. Nothing here reads confidential data."""
