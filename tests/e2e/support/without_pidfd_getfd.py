"""Runs a command with pidfd_getfd forbidden, as a container's seccomp profile does."""

import ctypes
import errno
import os
import sys

PREFIX = (sys.executable, __file__)
ALLOW, REFUSE = 0x7FFF0000, 0x50000 | errno.EPERM


def forbid(call):
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))
    number = seccomp.seccomp_syscall_resolve_name(call)
    assert seccomp.seccomp_rule_add(rules, REFUSE, number, 0) == 0
    assert seccomp.seccomp_load(rules) == 0


if __name__ == "__main__":
    forbid(b"pidfd_getfd")
    os.execv(sys.argv[1], sys.argv[1:])
