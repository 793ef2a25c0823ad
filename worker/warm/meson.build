embed = find_program('embed.sh')
warm_sources = custom_target('warm_sources',
  input: ['launch.py', 'sitecustomize.py', 'muster_imports.py', 'muster_hazards.py',
          'muster_rank.py', 'muster_server.py'],
  output: 'sources.inc',
  command: [embed, '@INPUT@'],
  capture: true)
