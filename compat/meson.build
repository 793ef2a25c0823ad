subdir('horovod')
subdir('torchrun')
