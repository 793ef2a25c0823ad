horovodrun_needs = [launch]
horovodrun = declare_dependency(
  dependencies: horovodrun_needs,
  link_with: static_library('horovodrun',
    'arrival.c', 'command.c', 'host_list.c', 'invocation.c', 'output.c', 'remote_agent.c',
    'spelling.c', 'tuning.c',
    dependencies: horovodrun_needs))
