"""The server: keeps the jobs, decides, and tells the runners. Start with `turns.py`."""
