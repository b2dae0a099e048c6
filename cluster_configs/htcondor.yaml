# coexdbscan run job.yaml --dask htcondor.yaml
# Workers as HTCondor jobs. Every key of dask-jobqueue's htcondor section is accepted.
# This file passes `condor_submit -dry-run`, but has never been run on a real HTCondor pool. Try it
# with a small job first.
jobqueue:
  htcondor:
    name: coexdbscan
    cores: 8                      # for each job
    processes: 8                  # workers in each job; one for each core is fastest
    memory: 32GB                  # for each job
    disk: 1GB
    job-extra-directives:
      should_transfer_files: "NO" # the nodes must share the file system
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
