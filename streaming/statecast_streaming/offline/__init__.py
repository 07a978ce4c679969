"""Analysis of files, with no server."""
