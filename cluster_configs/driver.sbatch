#!/usr/bin/env bash
# sbatch driver.sbatch job.yaml slurm.yaml
# For sites that allow no long process on a login node: the driver is itself a small job, and
# submits the workers' jobs. At its time limit it cancels them. Submit it again to resume.
#SBATCH --job-name=coexdbscan-driver
#SBATCH --cpus-per-task=1
#SBATCH --mem=4G
#SBATCH --time=24:00:00

# The workers' jobs would inherit this job's requests.
unset SLURM_CPUS_PER_TASK SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU
exec coexdbscan run "$1" --dask "$2"
