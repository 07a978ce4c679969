"""The on-disk caches: built artifacts, computed values and downloads."""
