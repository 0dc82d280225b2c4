"""The HTML report: sections made from schedules, and the one file that holds them."""
