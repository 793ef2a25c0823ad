subdir('agent')

horovodrun_needs = [launch, horovod_agent]
horovodrun = declare_dependency(
  dependencies: horovodrun_needs,
  link_with: static_library('horovodrun',
    'host_list.c', 'host_wait.c', 'launcher.c', 'output.c', 'remote_agent.c', 'flags/args.c',
    'flags/tuning.c',
    dependencies: horovodrun_needs))
