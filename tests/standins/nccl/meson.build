# In a folder of their own, so that a PyTorch which is given the NVML stand-in does not load them.
headers = []
foreach part : cuda_and_nccl
  headers += part.partial_dependency(compile_args: true)
endforeach
cuda_major = cc.get_define('CUDART_VERSION',
  prefix: '#include <cuda_runtime_api.h>',
  dependencies: headers).to_int() / 1000

plain = ['b_sanitize=none']
driver_standin = shared_library('cuda', 'driver.c',
  soversion: '1',
  c_args: '-Wno-missing-prototypes',
  override_options: plain)
shared_library('cudart', 'runtime.c',
  soversion: cuda_major,
  dependencies: headers,
  link_with: driver_standin,
  link_args: '-Wl,--default-symver',
  override_options: plain)
shared_library('nccl', 'nccl.c',
  soversion: '2',
  dependencies: headers,
  link_with: driver_standin,
  override_options: plain)
subdir('without_revoke')
