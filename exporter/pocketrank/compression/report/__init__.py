"""What a compression cost, measured on the exported files."""
