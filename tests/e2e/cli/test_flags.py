"""The one flag parser, as muster's own commands and the argparse look-alikes use it."""

import pytest

SHOW = ["sh", "-c", 'echo "$*"', "sh"]


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("status --js", "--js is not a flag"),
        ("logs --token_file x 1", "--token_file is not a flag"),
        ("logs -fx 1", "-fx is not a flag"),
        ("status --json=0", "--json takes no value"),
        ("logs 1 --rank", "--rank needs a value: N"),
        ("submit --name -- true", "--name needs a value: NAME"),
        ("logs 1 --rank=-1", "--rank: '-1' is not a whole number"),
        ("submit --min 1 --cooldown 00:10:00 true", "'00:10:00' is not MIN:MAX"),
        ("logs -f", "expected: muster logs [FLAGS] JOB"),
        ("logs 1 -f 2", "unexpected argument '2'"),
        ("logs 1 -- -f", "unexpected argument '-f'"),
        ("horovodrun -np 1 --blacklist-cooldown-range 1 -- true", "needs a value: MIN MAX"),
    ],
)
def test_wrong_usage(pool, line, error):
    result = pool.muster(*line.split())

    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert error in result.stderr


@pytest.mark.parametrize(
    ("line", "env", "error"),
    [
        ("coordinator", {"MUSTER_LEASE": "long"}, "MUSTER_LEASE: 'long'"),
        ("coordinator --lease never", {"MUSTER_LEASE": "long"}, "--lease: 'never'"),
        ("torchrun", {"MUSTER_HANG_TIMEOUT": "long"}, "MUSTER_HANG_TIMEOUT: 'long'"),
        ("torchrun", {"MUSTER_HANG_TIMEOUT": "", "PET_HANG_TIMEOUT": "long"}, "name the script"),
        ("torchrun", {"PET_STANDALONE": "yes"}, "PET_STANDALONE is 'yes'; set it to 0 or 1"),
        ("torchrun", {"PET_NNODES": ""}, "--nnodes takes N or MIN:MAX"),
        ("torchrun", {"PET_NUMA_BINDING": "node"}, "name the script"),
        ("submit true", {"MUSTER_MIN": "1"}, "the job needs a size"),
    ],
)
def test_which_variables_stand_in_for_flags(pool, line, env, error):
    result = pool.muster(*line.split(), env=env)

    assert result.returncode == 2 and error in result.stderr


def test_a_limit_takes_the_default_that_help_shows(pool):
    limits = "--time-limit none --hang-timeout off --silence-timeout off"

    assert pool.do("run", "--slots", 1, *limits.split(), *SHOW, "done").endswith("done\n")


def test_no_wrong_value_stands_in_the_way_of_help(pool):
    assert "--grace DURATION" in pool.do("run", "--grace", "soon", "-h")


@pytest.mark.parametrize("separator", [[], ["--"]])
def test_all_that_follows_the_program_is_its_own(pool, separator):
    flags = "--slots", 1, "--name", "--odd", "--priority", -5

    assert pool.do("run", *flags, *separator, *SHOW, "--min", "--", "-h").endswith("--min -- -h\n")


@pytest.mark.parametrize(
    ("line", "seen"), [("echo -- a -- b", "a -- b\n"), ("-- echo -- a", "-- a\n")]
)
def test_torchrun_drops_one_separator_beside_the_script(pool, line, seen):
    assert pool.do("torchrun", "--no-python", *line.split()) == seen
