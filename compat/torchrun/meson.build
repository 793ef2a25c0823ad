torchrun_needs = [launch]
torchrun = declare_dependency(
  dependencies: torchrun_needs,
  link_with: static_library('torchrun',
    'args.c', 'bootstrap.c', 'command_line.c', 'launcher.c', 'log_plan.c', 'logs.c', 'rendezvous.c',
    'settings.c', 'voice.c', 'writer.c',
    dependencies: torchrun_needs))
