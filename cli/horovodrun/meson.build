horovodrun_sources = files('arrival.c', 'command.c', 'invocation.c', 'outpost.c', 'output.c',
  'roster.c', 'spelling.c', 'tuning.c')
