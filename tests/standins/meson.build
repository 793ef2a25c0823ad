# Ranks inherit LD_LIBRARY_PATH, and a Python that loaded a sanitized library would abort.
nvml_standin = shared_library('nvidia-ml', 'nvml.c',
  soversion: '1',
  c_args: '-Wno-missing-prototypes',
  override_options: ['b_sanitize=none'])
standins_dir = meson.current_build_dir()
subdir('without_fields')

shared_library('gvisor', 'gvisor.c', override_options: ['b_sanitize=none'])
shared_library('no_ptrace', 'no_ptrace.c', override_options: ['b_sanitize=none'])
shared_library('wrong_clock', 'wrong_clock.c', override_options: ['b_sanitize=none'])
shared_library('stalled_disk', 'stalled_disk.c', override_options: ['b_sanitize=none'])

if has_nccl
  subdir('nccl')
endif
