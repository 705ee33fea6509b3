"""What a written file is checked on, and how closely each of its values must match."""
