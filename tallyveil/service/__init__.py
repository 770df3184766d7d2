"""What a standing service does that needs no Prefect: periods, reviews, verifying and cleaning."""
