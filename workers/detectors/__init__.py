"""Work that nobody sends: what a worker finds in a cluster, in Slurm or in Pub/Sub.

Every worker of a site looks, and none keeps anything that it cannot read again. The intake and the runs' ids make
their finds one run each.
"""
