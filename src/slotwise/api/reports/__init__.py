"""What each command's HTML report says. Nothing here is imported unless a report is asked for."""
