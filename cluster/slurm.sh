#!/usr/bin/env bash
# A study on Slurm: see docs/slurm.md. From the root of a clone on a shared file system:
#
#   sbatch [OPTIONS] cluster/slurm.sh full --data /shared/JetClass --out /shared/runs/full
#
# OPTIONS override the SBATCH defaults below. The script passes its arguments to jobs/train_all.py,
# unless the first argument names another file in jobs/ to run.

#SBATCH --job-name=jetray
#SBATCH --nodes=2
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=16
#SBATCH --mem=96G
#SBATCH --time=12:00:00
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --signal=B:USR1@180
#SBATCH --output=jetray-%j.log
#SBATCH --open-mode=append

set -euo pipefail

readonly SECONDS_TO_START=600 SECONDS_TO_STOP=60 MOST_RESTARTS=20

fail() {
    echo "Error: $*" >&2
    exit 1
}

# Check this shell's job list, because the PID of an exited process may have been reused.
is_running() { [[ -n $1 ]] && grep -qx "$1" <<< "$(jobs -pr)"; }

free_port() {
    python -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

# run_node TEMP_DIRECTORY [RAY_OPTIONS]: start Ray on this node.
# The operating system assigns every port, because other jobs may share the node.
# Stages exchange file names rather than data, so the object store can be small.
run_node() {
    (umask 077 && mkdir -p "$1") && exec ray start --block --temp-dir="$1" "${@:2}" \
        --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" \
        --object-store-memory=$((2 ** 30)) \
        --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0
}

# start_nodes NODE_COUNT SRUN_NODE_OPTION [RAY_OPTIONS]: start Ray in a background job step.
# Only the first node has this script, so the command includes the definition of run_node.
start_nodes() {
    srun --nodes="$1" --ntasks="$1" "$2" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        --export=ALL --kill-on-bad-exit=0 --wait=0 \
        bash -c "$(declare -f run_node); run_node \"\$@\"" bash "$scratch" "${@:3}" &
}

# await STEP_PID DESCRIPTION COMMAND...: retry COMMAND until it succeeds.
# Fail if the job step exits, or if the script has run for SECONDS_TO_START.
await() {
    until "${@:3}"; do
        is_running "$1" || fail "Ray did not start on $2; its message is above."
        ((SECONDS < SECONDS_TO_START)) || fail "Ray took over $SECONDS_TO_START s to start on $2."
        sleep 0.2
    done
}

all_have_joined() {
    python -c '
import sys, ray
ray.init(logging_level="ERROR", log_to_driver=False)
sys.exit(sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[1]))' "$SLURM_JOB_NUM_NODES"
}

stop() {
    is_running "$1" && kill -TERM "$1"
    local deadline=$((SECONDS + SECONDS_TO_STOP))
    while is_running "$1"; do
        ((SECONDS < deadline)) || kill -KILL "$1"
        sleep 0.2
    done
}

# With a preemption grace time, Slurm signals only the job steps and not this script. Only
# PreemptTime then distinguishes preemption from a failure of the study.
is_preempted() { [[ $(scontrol show job "$SLURM_JOB_ID") =~ PreemptTime=[0-9] ]]; }

finish() {
    local status=$?
    set +e
    trap : USR1 TERM
    stop "$study"  # first, so that it can release its lease on the run directory
    stop "$workers"
    stop "$head"
    rm -rf "$scratch"
    if [[ $signal != TERM ]]; then  # after SIGTERM, the job cannot start another step
        timeout 30 srun --overlap rm -rf "$scratch"
        if ((status != 0)) && { [[ $signal == USR1 ]] || is_preempted; }; then
            ((${SLURM_RESTART_COUNT:-0} < MOST_RESTARTS)) ||
                fail "The job has restarted $MOST_RESTARTS times. Submit it again to go on."
            echo "Requeueing. The study goes on from its last shard or checkpoint." >&2
            scontrol requeue "$SLURM_JOB_ID"
        fi
    fi
    exit "$status"
}

export PATH=$PWD/.venv/bin:$PATH
[[ -n ${SLURM_JOB_ID:-} ]] || fail "Submit this script with sbatch."
[[ -f jobs/train_all.py ]] || fail "Submit this script from the top of jetray's clone."
command -v ray > /dev/null || fail "Ray is not installed. Run 'make install' first."

unset RAY_ADDRESS
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_AUTH_MODE=token
# Pass the token in the environment, because other users can read a command line.
RAY_AUTH_TOKEN=$(ray get-auth-token --generate)
export RAY_AUTH_TOKEN

head='' workers='' study='' signal=''
# Avoid $TMPDIR, which may be on a shared file system, or too long for Ray's socket paths.
scratch=$(mktemp -d "${RAY_TMPDIR:-/tmp}/jetray.XXXXXX")
trap finish EXIT
trap 'signal=USR1; exit 130' USR1  # the time limit is near
trap 'signal=TERM; exit 143' TERM  # cancelled, or requeued by Slurm itself

start_nodes 1 --nodelist="$SLURMD_NODENAME" --head --port=0 \
    --dashboard-host=127.0.0.1 --dashboard-port=0 --ray-client-server-port="$(free_port)"
head=$!
await "$head" "the head" test -s "$scratch/ray_current_cluster"
RAY_ADDRESS=$(< "$scratch/ray_current_cluster")
export RAY_ADDRESS

if ((SLURM_JOB_NUM_NODES > 1)); then
    start_nodes $((SLURM_JOB_NUM_NODES - 1)) --exclude="$SLURMD_NODENAME" --address="$RAY_ADDRESS"
    workers=$!
    await "$workers" "the workers" all_have_joined
fi

# Run the study in the background, because bash defers traps until a foreground command exits.
# Background commands ignore SIGINT by default, so `trap - INT` restores its handling.
(
    trap - INT
    [[ ${1:-} == jobs/*.py ]] || set -- jobs/train_all.py "$@"
    exec python "$@"
) &
study=$!
wait "$study"
