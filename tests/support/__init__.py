"""Code that several test modules share. Import from the submodules."""
