"""The site's page, its scripts and its texts."""
