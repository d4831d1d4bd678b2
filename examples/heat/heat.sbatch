#!/bin/sh
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --output=heat.out
srun --mpi=pmix --environment=heat.toml heat
