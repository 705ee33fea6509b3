"""What each form of a layer would cost, and how much harm it would do."""
