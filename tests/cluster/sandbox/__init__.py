"""A real two-node Slurm cluster and a registry, in namespaces of their own."""
