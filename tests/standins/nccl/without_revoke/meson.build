shared_library('nccl', '../nccl.c',
  soversion: '2',
  c_args: '-DWITHOUT_REVOKE',
  dependencies: headers,
  link_with: driver_standin,
  override_options: plain)
