#!/bin/sh
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --output=heat.out
#SBATCH --environment=heat.toml
srun --mpi=pmix heat
