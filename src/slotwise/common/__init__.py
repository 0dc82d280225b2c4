"""What several packages share: units, text, files, host lists, ssh, the event loop and refusals' words."""
