HEAVY_PACKAGES = {"av", "grpc", "numpy", "pydantic", "statecast_engines", "statecast_training", "torch"}


def test_help_imports_no_heavy_package(run_statecast):
    import_log = run_statecast("--help", python_flags=["-X", "importtime"]).stderr
    imported_modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    assert "statecast.main" in imported_modules
    assert not imported_modules & HEAVY_PACKAGES
