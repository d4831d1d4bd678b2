#!/bin/sh
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --output=mpirun.out
#SBATCH --environment=../mpi.toml
mpirun /opt/mpi/allreduce
