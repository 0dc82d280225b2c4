"""What the commands of the queue do on the side of the client."""
