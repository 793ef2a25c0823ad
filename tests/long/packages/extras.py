"""What every kind of installation has beside the program."""

COMPLETE = """
source "$1/share/bash-completion/completions/muster"
COMP_WORDS=("$1/bin/muster" tor) COMP_CWORD=1
_muster "$1/bin/muster" tor muster
echo "${COMPREPLY[@]}"
"""


def check_manual_and_completion(machine, prefix):
    manual = machine.user("sh", "-c", 'gzip -cdf "$0"/share/man/man1/muster.1*', prefix)
    assert manual.startswith(".TH MUSTER 1") and "muster torchrun" in manual
    assert machine.user("bash", "-c", COMPLETE, "bash", prefix) == "torchrun\n"
