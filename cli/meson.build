muster = executable('muster',
  'cmd_store.c', 'flags.c', 'main.c',
  dependencies: [common, store], install: true)
