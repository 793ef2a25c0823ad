shared_library('nvidia-ml', '../nvml.c',
  soversion: '1',
  c_args: ['-Wno-missing-prototypes', '-DWITHOUT_FIELDS'],
  override_options: ['b_sanitize=none'])
