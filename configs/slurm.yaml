# Workers as Slurm jobs. Start `oceanverify run slurm.yaml` where it may submit jobs.
# For a plain job array instead, leave `execution` out and see the manual's page on HPC.
title: Reanalysis SST
output: ${SCRATCH}/verification      # every node must see it, and the inputs

period: {start: 2024-06-01, end: 2024-06-04}

models:
  reanalysis: ${ARCHIVE}/analysis.nc

observations:
  satellite: ${ARCHIVE}/sst/realtime/sst_%Y%m%d.nc

cases:
  sst: {weights: area}

execution:
  kind: slurm                # or pbs, or lsf
  jobs: 2                    # a job that reaches its time limit is replaced
  cores: 1                   # of each job
  memory: 2GB
  walltime: 00:30:00
  queue: ${PARTITION}
  interface: ${INTERFACE}    # the network between the nodes, such as ib0
  directives: [--nice=10]
  prologue:
    - export OMP_NUM_THREADS=1
