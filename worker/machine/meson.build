# Without implicit_include_directories: false, our limits.h would hide the C library's.
machine = declare_dependency(
  dependencies: [os, dl, hwloc],
  link_with: static_library('machine',
    'activity.c', 'gpu_inventory.c', 'gpu_list.c', 'gpu_monitor.c', 'gpus.c', 'limits.c',
    'locality.c', 'nvml.c', 'task.c', 'write_watch.c', 'xid.c',
    implicit_include_directories: false,
    dependencies: [os, dl, hwloc]))
