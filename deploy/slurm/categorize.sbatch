#!/bin/bash
#SBATCH --job-name=distcat
#SBATCH --cpus-per-task=2
#SBATCH --mem=16G
#SBATCH --time=12:00:00
#SBATCH --output=distcat-%j.log

# The driver and the scheduler, which submit the workers as further jobs. From the root of a checkout, with the
# environment that holds distcat active:
#   sbatch deploy/slurm/categorize.sbatch /data/photos -o /scratch/run --jobs 4
set -euo pipefail
exec python deploy/slurm/categorize.py "$@"
