embed = find_program('embed.sh')
warm_sources = custom_target('warm_sources',
  input: ['python/muster_early.py', 'python/muster_follow.py', 'python/muster_handover.py',
          'python/muster_hazards.py', 'python/muster_header.py', 'python/muster_hook.py',
          'python/muster_imports.py', 'python/muster_late.py', 'python/muster_launch.py',
          'python/muster_modules.py', 'python/muster_native.py',
          'python/muster_plan.py', 'python/muster_record.py', 'python/muster_replay.py',
          'python/muster_stack.py',
          'python/muster_start.py', 'python/muster_takeover.py', 'python/sitecustomize.py'],
  output: 'sources.inc',
  command: [embed, '@INPUT@'],
  capture: true)
