launch_needs = [coordinator, worker]
launch = declare_dependency(
  dependencies: launch_needs,
  link_with: static_library('launch',
    'argparse.c', 'client.c', 'console.c', 'daemon.c', 'embedded.c', 'env_file.c', 'flags.c',
    'job_flags.c', 'timeline.c', 'watch.c',
    dependencies: launch_needs))
