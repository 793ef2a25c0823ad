foreach name : ['gpus', 'gpu_faults', 'limits', 'locality', 'write_watch']
  test(name,
    executable('test_' + name, 'test_' + name + '.c', dependencies: [machine, cmocka]),
    suite: 'machine',
    depends: nvml_standin,
    env: {'LD_LIBRARY_PATH': standins_dir},
    timeout: 120)
endforeach
