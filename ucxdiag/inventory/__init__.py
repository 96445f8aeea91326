"""What is installed and configured. Each probe imports this file, so it imports nothing."""
