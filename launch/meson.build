launch_needs = [coordinator, standby, worker]
launch = declare_dependency(
  dependencies: launch_needs,
  link_with: static_library('launch',
    'client.c', 'command.c', 'console.c', 'daemon.c', 'embedded.c', 'log_seek.c',
    'embedded_standby.c', 'timeline.c', 'watch.c',
    'code/ignore.c', 'code/listing.c', 'code/pack.c', 'code/submit.c',
    'flags/env_file.c', 'flags/env_text.c', 'flags/etcd_flags.c',
    'flags/flags.c', 'flags/job_flags.c', 'flags/job_folder.c',
    dependencies: launch_needs))
