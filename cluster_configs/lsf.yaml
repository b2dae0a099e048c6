# coexdbscan run job.yaml --dask lsf.yaml
# Workers as LSF jobs. Every key of dask-jobqueue's lsf section is accepted.
# This file is for LSF 10.1, and has never been run on a real LSF. Try it with a small job first.
jobqueue:
  lsf:
    name: coexdbscan
    cores: 8                      # for each job
    processes: 8                  # workers in each job; one for each core is fastest
    memory: 32GB                  # for each job
    walltime: "02:00"             # hours and minutes; a job that reaches it is replaced
    # `memory` only sets a limit, so this reserves it. The run fills in the braces.
    job-extra-directives: ['-R "rusage[mem={mib_per_job}MB/host]"']
    # lsf-units: mb               # of the limit; by default, LSF_UNIT_FOR_LIMITS in lsf.conf
    use-stdin: true
    # queue: normal
    # project: my-project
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
