horovod_hook = custom_target('horovod_hook',
  input: 'hook.py',
  output: 'hook.inc',
  command: [find_program('../warm/embed.sh'), '@INPUT@'],
  capture: true)

horovod_registration = files('registration.c')
horovod_sources = [horovod_hook, horovod_registration,
  files('adapter.c', 'gloo_sockets.c', 'notifier.c', 'rendezvous.c', 'request_server.c',
        'store_link.c', 'variables.c')]
