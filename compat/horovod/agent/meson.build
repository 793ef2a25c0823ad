horovod_hook = custom_target('horovod_hook',
  input: 'hook.py',
  output: 'hook.inc',
  command: [embed, '@INPUT@'],
  capture: true)

horovod_registration = files('registration.c')
horovod_agent_needs = [worker, limiter]
horovod_agent = declare_dependency(
  dependencies: horovod_agent_needs,
  link_with: static_library('horovod_agent',
    'adapter.c', 'gloo_sockets.c', 'notifier.c', 'rendezvous.c', 'request_server.c', 'store_link.c',
    'variables.c', horovod_hook, horovod_registration,
    dependencies: horovod_agent_needs))
