test('tenancy', executable('test_tenancy', 'test_tenancy.c', dependencies: [worker_core, cmocka]),
  suite: 'worker')
