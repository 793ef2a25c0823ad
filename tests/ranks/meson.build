executable('puppet', 'puppet.c', dependencies: [muster, threads])
if gloo.found()
  executable('gloo_sender', 'gloo_sender.cc', dependencies: muster_gloo)
endif
