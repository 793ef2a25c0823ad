subdir('agent')

torchrun_needs = [launch, torchrun_agent]
torchrun = declare_dependency(
  dependencies: torchrun_needs,
  link_with: static_library('torchrun',
    'bootstrap.c', 'etcd_node.c', 'launcher.c', 'logs.c', 'messages.c', 'node_address.c', 'writer.c',
    'flags/args.c', 'flags/command_line.c', 'flags/log_plan.c', 'flags/numa_binding.c', 'flags/rendezvous.c',
    'flags/settings.c',
    dependencies: torchrun_needs))
