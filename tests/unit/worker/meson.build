foreach name : ['local_host', 'local_job']
  test(name,
    executable('test_' + name, 'test_@0@.c'.format(name), dependencies: [worker_core, cmocka]),
    suite: 'worker')
endforeach

foreach name : ['checkpoint_probe', 'job_copy', 'lender', 'pace', 'shards', 'stack_dump', 'uploads']
  test(name,
    executable('test_' + name, 'test_@0@.c'.format(name), dependencies: [worker, cmocka]),
    suite: 'worker')
endforeach
