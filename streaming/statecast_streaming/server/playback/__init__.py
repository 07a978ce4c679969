"""The backend of `serve --play` and of the pytest fixture: the real core and handlers, with a script for the models."""
