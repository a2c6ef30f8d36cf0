"""Parts the tests in two: `--suite ci` for `.ci/run`, and `--suite rest` for `.ci/rest`.

One is the complement of the other, so a new test is always in exactly one.
"""

# A plain `pytest` does not look in these.
FOLDERS_APART = ("tests/programs", "tests/real_card")

# CI runs what a plain `pytest` does, and the tests whose names start like these.
ALSO_IN_CI = (
    "tests/programs/test_docs.py",
    "tests/programs/test_tensorflow_programs.py::test_each_keras[WILLFIT_XLA_PYTHON-keras-",
    "tests/programs/test_long_jobs.py::test_a_late_peak_inside_a_library",
    "tests/fixes/test_fix.py",
    "tests/programs/test_no_harm.py",
)

# It is slow, and so is installing its program.
NEVER_IN_CI = "tests/programs/test_no_harm.py::test_stylegan2"

# Long tests start first, so that no worker is left alone with one at the end.
FIRST = (
    *ALSO_IN_CI,
    "tests/whole_job",
    "tests/fixes",
    "tests/probing",
    "tests/card",
    "tests/no_harm",
    "tests/analysis",
    "tests/commands",
)


def is_in_ci(item):
    is_left_out = item.get_closest_marker("slow") or item.nodeid.startswith(FOLDERS_APART)
    is_added = item.nodeid.startswith(ALSO_IN_CI) and not item.nodeid.startswith(NEVER_IN_CI)
    return not is_left_out or is_added


def turn_of(item):
    turns = (turn for turn, name in enumerate(FIRST) if item.nodeid.startswith(name))
    return next(turns, len(FIRST))


def pytest_addoption(parser):
    parser.addoption("--suite", choices=["ci", "rest"], help="the tests of .ci/run, or all others")


def pytest_configure(config):
    if config.getoption("suite") and config.option.markexpr == "not slow":
        config.option.markexpr = ""


def pytest_ignore_collect(collection_path, config):
    folders = [config.rootpath / name for name in FOLDERS_APART]
    return False if config.getoption("suite") and collection_path in folders else None


def pytest_collection_modifyitems(config, items):
    if suite := config.getoption("suite"):
        wanted = suite == "ci"
        config.hook.pytest_deselected(items=[item for item in items if is_in_ci(item) != wanted])
        items[:] = sorted((item for item in items if is_in_ci(item) == wanted), key=turn_of)
