executable('puppet', 'puppet.c', dependencies: [muster, threads])
if gloo.found()
  executable('gloo_sender', 'gloo_sender.cc', dependencies: muster_gloo)
endif
if has_nccl
  executable('nccl_graph', 'nccl_graph.c',
    include_directories: root_include,
    link_with: allreduce_loop,
    link_args: '-Wl,--wrap=muster_join',
    dependencies: muster_nccl)
endif
