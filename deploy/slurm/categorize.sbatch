#!/bin/bash
#SBATCH --job-name=distcat
#SBATCH --cpus-per-task=2
#SBATCH --mem=16G
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@60
#SBATCH --output=distcat-%j.log

# The driver and the scheduler, which submit the workers as further jobs. From the root of a checkout, with the
# environment that holds distcat active:
#   sbatch deploy/slurm/categorize.sbatch /data/photos -o /scratch/run --jobs 4
set -euo pipefail
name=distcat-worker-$SLURM_JOB_ID
keys=$HOME/.distcat-keys/$name

# Here, since a driver that is killed, for its memory or at the time limit, tidies nothing.
trap 'rm -rf "$keys"; scancel --user="$UID" --name="$name"' EXIT

# timeout passes SIGTERM on, and kills a driver that is slow to stop before SLURM kills this script.
timeout --foreground --kill-after=20 0 python deploy/slurm/categorize.py --worker-name "$name" --keys "$keys" "$@" &
driver=$!
trap 'kill "$driver" 2>/dev/null || true' TERM
wait "$driver" || wait "$driver" # A signal ends the first wait.
