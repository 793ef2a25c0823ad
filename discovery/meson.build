discovery_needs = [os, jansson, libevent_extra]
discovery = declare_dependency(
  dependencies: discovery_needs,
  link_with: static_library('discovery',
    'discovery.c', 'dns.c', 'file.c', 'host_list.c', 'host_text.c',
    'http.c', 'launch.c', 'launcher.c', 'ray.c', 'script.c', 'slurm.c',
    dependencies: discovery_needs))
