"""One module for each command. Each parses its flags, calls one workflow and prints the result.

A command function's parameter names are its flags, and its docstring is its help. It imports its workflow when it runs,
so that `--help` loads no heavy dependency.
"""
