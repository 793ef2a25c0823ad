discovery_needs = [os, http_client, jansson]
discovery = declare_dependency(
  dependencies: discovery_needs,
  link_with: static_library('discovery',
    'discovery.c', 'host_list.c', 'host_ranges.c', 'host_text.c', 'launch.c', 'launcher.c',
    'sources/dns.c', 'sources/file.c', 'sources/ray.c', 'sources/script.c', 'sources/slurm.c',
    dependencies: discovery_needs))
