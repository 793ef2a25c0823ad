foreach name : ['local_host', 'local_job']
  test(name,
    executable('test_' + name, 'test_@0@.c'.format(name), dependencies: [worker_core, cmocka]),
    suite: 'worker')
endforeach

test('checkpoint_probe',
  executable('test_checkpoint_probe', 'test_checkpoint_probe.c', dependencies: [worker, cmocka]),
  suite: 'worker')
