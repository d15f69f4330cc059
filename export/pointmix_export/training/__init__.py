"""Training a teacher and a divider on labeled clouds."""
