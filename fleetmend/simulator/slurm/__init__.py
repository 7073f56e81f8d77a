"""A practice Slurm cluster, of Slurm's own daemons."""
