"""Videos that may lack temporal labels: the change that each one shows, and its features."""
