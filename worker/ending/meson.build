# Ranks load it, and a Python that loaded a sanitized library would abort.
ending_library = shared_module('muster-ending', 'notes.c',
  include_directories: root_include,
  c_args: ['-g0', '-fno-sanitize=all'],
  link_args: ['-s', '-fno-sanitize=all'],
  override_options: ['b_sanitize=none', 'b_coverage=false'])
