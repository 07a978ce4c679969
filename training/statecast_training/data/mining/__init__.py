"""Finds the changes that a video's transcript mentions."""
