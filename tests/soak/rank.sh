#!/usr/bin/env bash
# Usage: rank.sh [COMMAND...]
# Takes its GPU, leaves a stubborn child behind, and then becomes the command, or else prints until
# a file named "stop" appears. One in eight ignores SIGTERM.
trap 'exit 3' USR1

# The locked file stands for the GPU. The child holds the lock too.
gpu=$SOAK_DIR/gpus/$MUSTER_HOST.${CUDA_VISIBLE_DEVICES:-job$MUSTER_JOB}
exec 9>>"$gpu"
flock --nonblock --conflict-exit-code 42 9
(($? != 42)) || echo "job $MUSTER_JOB found $gpu in use" >>"$SOAK_DIR/clashes"
(
    trap '' TERM HUP INT
    setsid sleep 86400 &
)
echo $$ >"$gpu"
(($# == 0)) || exec "$@"

((RANDOM % 8)) || trap '' TERM
# Nothing is ever written there. Unlike sleep, reading it costs no process.
exec 8<>"$SOAK_DIR/silence"
until [[ -e stop ]]; do
    echo "step $((++step))"
    read -rt 0.5 -u 8
done
exit 0
