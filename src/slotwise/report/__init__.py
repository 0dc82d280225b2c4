"""What users read: the results that the API returns, and each command's page.

A page is a function from a result to a `document.Document`. `terminal` renders any document as text,
and `html` renders the reports of replay, stats, compare and tune as one file with charts.
"""
