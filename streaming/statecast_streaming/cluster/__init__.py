"""`serve --workers`: a gateway process spreads streams over Ray actors. No other package imports Ray."""
