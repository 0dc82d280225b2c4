"""What can be said from a snapshot: windows, starts, reasons and GLUE."""
