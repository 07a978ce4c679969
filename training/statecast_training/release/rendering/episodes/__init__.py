"""Episodes for the verifier: a hand carries out an instruction, or nearly does."""
