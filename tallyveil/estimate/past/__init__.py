"""What the period before says of this one. It is one more source of the prior, and reads only what was published."""
