"""The file formats of the three small networks."""
