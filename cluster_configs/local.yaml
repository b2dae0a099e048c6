# coexdbscan run job.yaml --dask local.yaml
# Worker processes on this machine. Without any file, a run uses all of its cores and memory.
jobqueue:
  local:
    cores: 2                      # in all
    processes: 2                  # workers; one for each core is fastest
    memory: 8GB                   # in all, shared equally between the workers
    # scheduler-options:
    #   dashboard_address: 127.0.0.1:8787   # needs bokeh; open to this machine's users

coexdbscan:
  progress-timeout: 2h            # give up when no task finishes for this long
