"""Takes a captured model to a verified bundle."""
