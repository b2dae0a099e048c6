# coexdbscan run job.yaml --dask sge.yaml
# Workers as Grid Engine jobs. Every key of dask-jobqueue's sge section is accepted.
jobqueue:
  sge:
    name: coexdbscan
    cores: 8                      # for each job
    processes: 8                  # workers in each job; one for each core is fastest
    memory: 32GB                  # for each job
    walltime: "02:00:00"          # a job that reaches it is replaced
    # Grid Engine is asked only for what the next two settings say. The run fills in the braces from
    # the settings above, or from --memory. Use your site's names: `qconf -sc` lists the resources,
    # such as h_vmem or m_mem_free, and `qconf -spl` the parallel environments.
    resource-spec: "mem_free={mib_per_core}M"
    job-extra-directives: ["-pe smp {cores}", "-S /bin/bash"]
    # queue: all.q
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
