# shellcheck shell=bash
# Where scripts/setup puts things. They are outside the checkout, so that clones share them.
muster_cache=${XDG_CACHE_HOME:-$HOME/.cache}/muster
sshd_root=$muster_cache/openssh-server

export MUSTER_VENV=${MUSTER_VENV:-$muster_cache/venv}
if [[ -x /usr/sbin/sshd ]]; then
    export MUSTER_TEST_SSHD=${MUSTER_TEST_SSHD:-/usr/sbin/sshd}
else
    export MUSTER_TEST_SSHD=${MUSTER_TEST_SSHD:-$sshd_root/usr/sbin/sshd}
fi
