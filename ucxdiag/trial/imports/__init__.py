"""`ucxdiag imports`: Python modules imported in each order, in fresh interpreters."""
