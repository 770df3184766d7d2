"""The configuration language and the specification that it resolves to."""
