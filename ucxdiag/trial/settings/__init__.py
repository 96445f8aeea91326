"""`ucxdiag try`: a command of the user's under changed settings."""
