"""Maui's version 230 workload and resource traces."""
