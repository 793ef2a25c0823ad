discovery_needs = [os, jansson, libevent_extra]
discovery = declare_dependency(
  dependencies: discovery_needs,
  link_with: static_library('discovery',
    'discovery.c', 'host_list.c', 'host_text.c', 'launch.c', 'launcher.c',
    'sources/dns.c', 'sources/file.c', 'sources/http.c', 'sources/ray.c', 'sources/script.c',
    'sources/slurm.c',
    dependencies: discovery_needs))
