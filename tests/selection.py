"""A plain `scripts/test` leaves out what is marked `slow`. `--all`, a path, `-k` or `-m` runs it."""


def register_marker(config):
    config.addinivalue_line("markers", "slow: takes seconds, as a whole run or a real cluster does")


def leaves_them_out(config):
    chosen = config.option.all or config.option.keyword or config.option.markexpr
    return config.args_source is config.ArgsSource.TESTPATHS and not chosen


def pytest_collection_modifyitems(config, items):
    if leaves_them_out(config):
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_terminal_summary(terminalreporter, config):
    if leaves_them_out(config):
        terminalreporter.write_line("The slow tests were left out. `scripts/test --all` runs them too.")
