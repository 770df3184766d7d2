"""Reading users' files. Whatever reads confidential records lives here."""
