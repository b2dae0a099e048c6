#!/usr/bin/env bash
# sbatch one-node.sbatch job.yaml
# The whole run in one job, on a local cluster. Submit it again to resume after the time limit.
#SBATCH --job-name=coexdbscan
#SBATCH --nodes=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --time=12:00:00

exec coexdbscan run "$1" --workers "$SLURM_CPUS_PER_TASK" --memory 4GB
