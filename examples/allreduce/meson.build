allreduce_loop = static_library('train', 'train.c', dependencies: muster, build_by_default: false)

if has_nccl
  executable('nccl_allreduce', 'nccl.c', link_with: allreduce_loop, dependencies: muster_nccl)
endif

if gloo.found()
  executable('gloo_allreduce', 'gloo.cc', link_with: allreduce_loop, dependencies: muster_gloo)
endif
