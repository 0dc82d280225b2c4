"""What each HTML report says."""
