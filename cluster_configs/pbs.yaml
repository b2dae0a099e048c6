# coexdbscan run job.yaml --dask pbs.yaml
# Workers as PBS jobs. Every key of dask-jobqueue's pbs section is accepted.
# This file has never been run on a real PBS. Try it with a small job first.
jobqueue:
  pbs:
    name: coexdbscan
    cores: 8                      # for each job
    processes: 8                  # workers in each job; one for each core is fastest
    memory: 32GB                  # for each job
    walltime: "02:00:00"          # a job that reaches it is replaced
    # resource-spec: "nodes=1:ppn={cores},mem={mib_per_job}mb"   # for Torque, not for PBS Pro
    # queue: workq
    # account: my-project
    log-directory: dask-logs      # below the folder where the run starts
    # interface: ib0              # the network between this host and the nodes
    # local-directory: $TMPDIR
    # job-script-prologue: [module load python]

distributed:
  adaptive:
    maximum: 32                   # workers in all, so four jobs; --workers overrides it

coexdbscan:
  worker-timeout: 12h             # give up after this long with every job still queued
  progress-timeout: 2h            # or when workers finish no task for this long
