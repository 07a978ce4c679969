"""The console and the JavaScript client: static files, with no build step."""
