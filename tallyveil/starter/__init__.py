"""A first configuration, drafted from one file of records."""
