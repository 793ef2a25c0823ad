# shellcheck shell=bash
# Where scripts/setup puts things. They are outside the checkout, so that clones share them.
muster_cache=${XDG_CACHE_HOME:-$HOME/.cache}/muster
sshd_root=$muster_cache/openssh-server
prometheus_root=$muster_cache/prometheus
etcd_root=$muster_cache/etcd-server

export MUSTER_TEST_ETCD=${MUSTER_TEST_ETCD:-$etcd_root/usr/bin/etcd}
export MUSTER_TEST_PROMTOOL=${MUSTER_TEST_PROMTOOL:-$prometheus_root/usr/bin/promtool}
export MUSTER_VENV=${MUSTER_VENV:-$muster_cache/venv}
if [[ -x /usr/sbin/sshd ]]; then
    export MUSTER_TEST_SSHD=${MUSTER_TEST_SSHD:-/usr/sbin/sshd}
else
    export MUSTER_TEST_SSHD=${MUSTER_TEST_SSHD:-$sshd_root/usr/sbin/sshd}
fi
